#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "ballast/v1/plan.pb.h"
#include "worker/trainer/base/phase_clock.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// Records the steps that the plan's timeline patch names, and writes them in Chrome's trace format.
// A file that cannot be written costs a log line, not the job.
class Profiler {
 public:
  Profiler(const v1::Plan& plan, int rank, PhaseClock& phases, WorkerLink& link);

  void BeforeStep(int64_t step);
  void AfterStep(int64_t step);
  // Writes what there is, for a job that ends before the last of those steps.
  void Finish();

 private:
  const v1::TimelinePatch* patch_;  // Null if this rank records nothing.
  int rank_;
  PhaseClock& phases_;
  WorkerLink& link_;
  std::optional<int64_t> first_step_;  // Of the recording that is under way.
  int64_t last_step_ = 0;
  tracing::Clock::time_point step_began_;
  std::chrono::nanoseconds clock_offset_{};
};

}  // namespace ballast::trainer
