#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <exception>
#include <string_view>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// Whether an error from c10d is this rank's own: a fault of its GPU, a lack of memory, or a call
// that NCCL refuses. c10d throws one type for all of NCCL's results, and names the result in the
// text.
inline bool IsLocalError(const c10::Error& error) {
  if (dynamic_cast<const c10::AcceleratorError*>(&error) != nullptr ||
      dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) {
    return true;
  }
  const std::string_view text = error.what_without_backtrace();
  return std::ranges::any_of(
      std::array{"ncclUnhandledCudaError", "ncclInvalidUsage", "ncclInvalidArgument"},
      [text](const char* result) { return text.find(result) != std::string_view::npos; });
}

// Runs a call that depends on other ranks, and rethrows a failure as a `PeerError` unless it is
// this rank's own. While it runs, the worker is told that this rank is waiting for its peers, so a
// stall is not blamed on it.
template <typename Call>
auto WithPeerErrors(const Call& call) {
  const progress::WaitingForPeers waiting;
  try {
    return call();
  } catch (const c10::Error& error) {
    if (IsLocalError(error)) throw;
    throw PeerError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw PeerError(error.what());
  }
}

}  // namespace ballast::distributed
