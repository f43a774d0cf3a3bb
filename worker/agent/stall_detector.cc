#include "worker/agent/stall_detector.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"
#include "plan/read.h"
#include "protocol/device.h"
#include "worker/agent/rank_exit.h"

namespace ballast::agent {
namespace {

// Loading libtorch makes no progress that can be seen, and is slow on a cold machine.
constexpr double kMinStartUpSeconds = 20;
// A rank that may only be waiting for another gets its timeout times this factor, plus the extra.
constexpr double kWaitingRankFactor = 1.25;
constexpr double kWaitingRankExtraSeconds = 2;

}  // namespace

StallDetector::StallDetector(const v1::Assignment& assignment)
    : waits_unseen_(assignment.device() == kCudaDevice && assignment.plan().world_size() > 1),
      progress_seconds_(assignment.progress_timeout()),
      storage_seconds_(std::max(
          progress_seconds_,
          std::chrono::duration<double>(plan::DistributedTimeoutOf(assignment.plan())).count())) {}

std::optional<v1::RankExit> StallDetector::Check(const RankStatus& status, double seconds) {
  if (progress_seconds_ <= 0) return std::nullopt;
  const auto track = [seconds](uint64_t now, uint64_t& last, double& unchanged) {
    unchanged = std::exchange(last, now) == now ? unchanged + seconds : 0;
  };
  track(status.progress, progress_, without_progress_);
  track(status.pulse, pulse_, without_pulse_);

  const Phase phase = status.phase;
  const double usual = phase == Phase::kStartUp ? std::max(progress_seconds_, kMinStartUpSeconds)
                                                : progress_seconds_;
  // A long read or fsync shows no progress, so loading and saving have a longer timeout.
  const bool at_storage = phase == Phase::kLoad || phase == Phase::kCheckpoint;
  const double limit = at_storage ? storage_seconds_ : usual;
  const bool frozen = std::min(without_pulse_, without_progress_) > usual;
  if (frozen || (status.waiting == 0 && !waits_unseen_ && without_progress_ > limit)) {
    return MakeRankExit(
        v1::RankExit::CAUSE_CRASHED,
        absl::StrFormat(
            "It %s, with no progress for %g s (--%s).",
            phase == Phase::kStartUp ? "never joined" : "stalled", frozen ? usual : limit,
            at_storage && !frozen ? "distributed-timeout-minutes" : "progress-timeout"));
  }
  if (without_progress_ <= limit * kWaitingRankFactor + kWaitingRankExtraSeconds)
    return std::nullopt;
  if (status.waiting == 0) {
    return MakeRankExit(
        v1::RankExit::CAUSE_CRASHED,
        absl::StrFormat(
            "It made no progress for %.0f s (--progress-timeout), perhaps because it waited for "
            "another rank's GPU. Check nvidia-smi on all of the job's workers, and the network.",
            without_progress_));
  }
  return MakeRankExit(
      v1::RankExit::CAUSE_PEER_LOST,
      absl::StrFormat("No other rank answered for %.0f s. Check the network between the workers.",
                      without_progress_));
}

}  // namespace ballast::agent
