#pragma once

#include <cstdint>
#include <optional>

#include "ballast/v1/trainer.pb.h"
#include "worker/rank_status.h"

namespace ballast::agent {

// Decides from a trainer's status when it has stalled. When one rank stalls, all soon wait for it,
// so a rank that only waits gets longer: the culprit is then the first to be named.
class StallWatch {
 public:
  explicit StallWatch(const v1::Assignment& assignment);

  // `seconds` have passed since the last call. Returns why the rank must end, if it must.
  std::optional<v1::RankExit> Check(const RankStatus& status, double seconds);

 private:
  bool waits_unseen_;  // Under NCCL, waiting for a peer looks like waiting for its own GPU.
  double progress_seconds_;
  double storage_seconds_;
  uint64_t progress_ = 0;
  uint64_t pulse_ = 0;
  double without_progress_ = 0;
  double without_pulse_ = 0;
};

}  // namespace ballast::agent
