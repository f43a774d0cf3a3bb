#include "common/process/message_socket.h"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <string>

namespace ballast {
namespace {

constexpr uint32_t kMaxMessageBytes = 64 << 20;

// Calls `transfer(done)` until it has moved `size` bytes.
template <typename Transfer>
bool TransferAll(size_t size, Transfer transfer) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = transfer(done);
    if (moved > 0) {
      done += moved;
    } else if (moved == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool ReceiveAll(int fd, void* data, size_t size) {
  return TransferAll(
      size, [&](size_t done) { return recv(fd, static_cast<char*>(data) + done, size - done, 0); });
}

}  // namespace

bool MessageSocket::Send(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  if (!message.AppendToString(&frame)) return false;
  const absl::MutexLock lock(sending_);
  return TransferAll(frame.size(), [&](size_t done) {
    return send(socket_.get(), frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
  });
}

bool MessageSocket::Receive(google::protobuf::MessageLite& message) {
  uint32_t size = 0;
  if (!ReceiveAll(socket_.get(), &size, sizeof size) || size > kMaxMessageBytes) return false;
  std::string bytes(size, '\0');
  return ReceiveAll(socket_.get(), bytes.data(), size) && message.ParseFromString(bytes);
}

}  // namespace ballast
