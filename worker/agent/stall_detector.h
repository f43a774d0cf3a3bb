#pragma once

#include <cstdint>
#include <optional>

#include "ballast/v1/trainer.pb.h"
#include "worker/rank_status.h"

namespace ballast::agent {

// Detects a hung trainer from its `RankStatus`. When one rank hangs, all the others soon wait for
// it. A waiting rank therefore gets a longer timeout, so that the rank at fault is reported first.
class StallDetector {
 public:
  explicit StallDetector(const v1::Assignment& assignment);

  // `seconds` have passed since the last call. Returns why the rank must end, if it must.
  std::optional<v1::RankExit> Check(const RankStatus& status, double seconds);

 private:
  // Under NCCL, waiting for a peer looks the same as waiting for the rank's own GPU.
  bool waits_unseen_;
  double progress_seconds_;  // The usual timeout. 0 turns detection off.
  double storage_seconds_;   // The timeout while a checkpoint is loaded or saved.
  // The status's two counters at the last call, and the seconds since each last changed.
  uint64_t progress_ = 0;
  uint64_t pulse_ = 0;
  double without_progress_ = 0;
  double without_pulse_ = 0;
};

}  // namespace ballast::agent
