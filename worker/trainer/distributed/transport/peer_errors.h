#pragma once

#include <c10/util/Exception.h>

#include <exception>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// Runs a call that depends on other ranks, and rethrows any failure as a `PeerError`. While it
// runs, the worker is told that this rank is waiting for its peers, so a stall is not blamed on it.
template <typename Call>
auto WithPeerErrors(const Call& call) {
  const progress::WaitingForPeers waiting;
  try {
    return call();
  } catch (const c10::Error& error) {
    throw PeerError(error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw PeerError(error.what());
  }
}

}  // namespace ballast::distributed
