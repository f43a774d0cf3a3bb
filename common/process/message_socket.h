#pragma once

#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/system/file_descriptor.h"
#include "google/protobuf/message_lite.h"

namespace ballast {

// Carries length-prefixed protobuf messages over a local stream socket. Any thread may send, but
// only one may receive.
class MessageSocket {
 public:
  explicit MessageSocket(FileDescriptor socket) : socket_(std::move(socket)) {}

  const FileDescriptor& descriptor() const { return socket_; }

  // Both return false once the other end is gone.
  bool Send(const google::protobuf::MessageLite& message);
  bool Receive(google::protobuf::MessageLite& message);

 private:
  FileDescriptor socket_;
  absl::Mutex sending_;
};

}  // namespace ballast
