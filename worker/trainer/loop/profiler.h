#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "plan/config/job.h"
#include "worker/trainer/base/phase_clock.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/loop/report_sink.h"

namespace ballast::trainer {

// Records a profiler trace of the steps that `--profile` asks for, and writes it in Chrome's trace
// format. If the file cannot be written, it logs that and the job goes on.
class Profiler {
 public:
  Profiler(std::optional<ProfileConfig> config, int rank, PhaseClock& phases, ReportSink& sink);

  void BeforeStep(int64_t step);
  void AfterStep(int64_t step);
  // Writes what has been recorded, for a job that ends before the last profiled step.
  void Finish();

 private:
  std::optional<ProfileConfig> config_;  // It is unset if this rank records nothing.
  int rank_;
  PhaseClock& phases_;
  ReportSink& sink_;
  std::optional<int64_t> first_step_;  // It is set while a recording is under way.
  int64_t last_step_ = 0;
  base::Moment step_began_;
  std::chrono::nanoseconds clock_offset_{};
};

}  // namespace ballast::trainer
