#pragma once

#include <c10/util/Exception.h>

#include "worker/trainer/base/progress.h"
#include "worker/trainer/distributed/transport/transport.h"

namespace ballast::distributed {

// While the call runs, a lack of progress is another rank's fault, and so is its failure.
template <typename Call>
auto TalkingToPeers(const Call& call) {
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
