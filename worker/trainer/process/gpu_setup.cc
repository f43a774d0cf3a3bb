#include "worker/trainer/process/gpu_setup.h"

#include <c10/util/Exception.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/cuda/launch/kernels.h"

namespace ballast::trainer {
namespace {

// The result is empty for anything but an IP address.
std::string AddressText(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (address == nullptr) return "";
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  return getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0
             ? text.data()
             : "";
}

}  // namespace

std::optional<std::string> InterfaceOf(const std::string& host) {
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, nullptr, &found) != 0) return std::nullopt;
  const std::string wanted = AddressText(found->ai_addr);
  freeaddrinfo(found);
  if (wanted.starts_with("127.")) return "lo";
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> all(first, &freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (AddressText(entry->ifa_addr) == wanted) return entry->ifa_name;
  }
  return std::nullopt;
}

v1::Gpus ListGpus() {
  const kernels::cuda::Gpus found = kernels::cuda::FindGpus();
  v1::Gpus gpus;
  gpus.set_why_none(found.why_none);
  for (const kernels::cuda::Gpu& usable : found.usable) {
    v1::Gpus::Gpu& gpu = *gpus.add_gpus();
    gpu.set_name(usable.name);
    gpu.set_memory_bytes(usable.memory_bytes);
  }
  return gpus;
}

absl::Status PrepareGpu(const v1::Assignment& assignment) {
  if (const std::optional<std::string> name = InterfaceOf(assignment.host())) {
    setenv("NCCL_SOCKET_IFNAME", ("=" + *name).c_str(),
           /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  }
  setenv("NCCL_RAS_ENABLE", "0", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  const kernels::cuda::Gpus found = kernels::cuda::FindGpus();
  if (assignment.gpu() < std::ssize(found.usable)) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("GPU ", assignment.gpu(), " of its worker is gone. ",
                   found.usable.empty() ? found.why_none : "Restart the worker."));
}

bool HasFaulted(c10::Device device) {
  try {
    base::WaitFor(device);
    return false;
  } catch (const c10::Error&) {
    return true;
  }
}

}  // namespace ballast::trainer
