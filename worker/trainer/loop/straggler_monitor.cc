#include "worker/trainer/loop/straggler_monitor.h"

#include <algorithm>
#include <numeric>

namespace ballast::trainer {
namespace {

// One step's times are too noisy to name a straggler by, so they go into an EMA.
constexpr double kNewestStepWeight = 0.2;

}  // namespace

void StragglerMonitor::Observe(std::span<const PassTimes> times, v1::StepEvent& step) {
  if (times.size() < 2) return;
  const double gain = busy_seconds_.empty() ? 1 : kNewestStepWeight;
  busy_seconds_.resize(times.size());
  double longest = 0;
  double waiting = 0;
  double working = 0;
  for (size_t rank = 0; rank < times.size(); ++rank) {
    busy_seconds_[rank] += gain * (times[rank].busy_seconds - busy_seconds_[rank]);
    longest = std::max(longest, times[rank].seconds);
    waiting += times[rank].pipeline_wait_seconds;
    working += times[rank].seconds - times[rank].pipeline_wait_seconds;
  }
  const auto ranks = static_cast<double>(times.size());
  // A later stage ends before the first does, and is idle from then on too.
  if (waiting > 0) step.set_pipeline_bubble(1 - working / ranks / longest);

  const auto slowest = std::ranges::max_element(busy_seconds_);
  v1::SlowestRank& named = *step.mutable_slowest_rank();
  named.set_rank(static_cast<int32_t>(slowest - busy_seconds_.begin()));
  named.set_seconds(*slowest);
  named.set_ratio(*slowest * ranks /
                  std::accumulate(busy_seconds_.begin(), busy_seconds_.end(), 0.0));
}

}  // namespace ballast::trainer
