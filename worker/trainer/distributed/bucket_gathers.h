#pragma once

#include <utility>

#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/communicator.h"

namespace ballast::distributed {

struct GatherStats {
  base::DeviceTimer took;    // The time for which all-gathers ran, hidden or not.
  base::DeviceTimer waited;  // The time for which the caller waited for them.
  int out_of_order = 0;      // All-gathers that should have been prefetched, but were not.
};

// Runs the all-gathers of buckets of weights on the communication stream, and measures them.
class BucketGathers {
 public:
  explicit BucketGathers(Communicator& communicator) : communicator_(communicator) {}

  Communicator& communicator() const { return communicator_; }

  // The whole bucket must have memory, with this rank's shards in it.
  [[nodiscard]] Work Start(const base::FlatBuffer& weights, int bucket);
  // It does nothing if `gather` is empty.
  void Wait(Work& gather, int bucket);
  void CountOutOfOrder() { ++stats_.out_of_order; }

  const base::DeviceTimer& waited() const { return stats_.waited; }
  // No all-gather may be under way.
  GatherStats TakeStats() { return std::exchange(stats_, {}); }

 private:
  Communicator& communicator_;
  GatherStats stats_;
};

}  // namespace ballast::distributed
