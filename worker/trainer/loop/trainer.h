#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "ballast/v1/checkpoint.pb.h"
#include "plan/config/job.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/balancer.h"
#include "worker/trainer/loop/batch_source.h"
#include "worker/trainer/loop/load_reporter.h"
#include "worker/trainer/loop/log_lines.h"
#include "worker/trainer/loop/profiler.h"
#include "worker/trainer/loop/report_files.h"
#include "worker/trainer/loop/report_sink.h"
#include "worker/trainer/loop/straggler_monitor.h"

namespace ballast::trainer {

// Non-finite steps end the job. All ranks throw it in the same step.
class Diverged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Feeds the engine its data, and reports what it does: training steps, evaluations and expert
// migrations, each with its events and log lines. The training loop decides when each happens.
// All ranks make the same calls. Failures are exceptions.
class Trainer {
 public:
  Trainer(const JobConfig& job, distributed::Communicator& communicator, ReportSink& sink);

  Engine& engine() { return engine_; }

  // Call it once, before any step. `manifest` is a checkpoint's metadata, or empty for step 0.
  void ContinueFrom(const v1::CheckpointManifest& manifest, std::unique_ptr<BatchSource> data);
  const v1::TrainingProgress& progress() const { return progress_; }
  // What a checkpoint must hold beside the engine's tensors.
  v1::CheckpointManifest State() const;

  void Step();
  // Counts the next step and its samples as done, without reading them.
  void PassOverStep();
  // Migrates experts and logs their load, if either is due after the last step.
  void Balance();
  // Returns false if `interrupted`, which all ranks must answer alike, cut it short.
  bool Evaluate(layout::Split split, const std::function<bool()>& interrupted);
  // Reports the final digests, which are checksums of the weights, and each rank's memory.
  void Summarize();
  // Writes an unfinished profiler trace. Call it last, unless the job has failed.
  void Close() { profiler_.Finish(); }

  // Only rank 0's line goes to the job's log.
  void Log(std::string_view line);

 private:
  bool is_rank_zero() const { return communicator_.grid().rank == 0; }
  // Moves the progress past one step and its samples.
  void Advance();
  void Publish(const v1::Event& event);
  void LogInterval();
  void CountSkips(const v1::StepEvent& step);

  const JobConfig& job_;
  distributed::Communicator& communicator_;
  ReportSink& sink_;
  std::unique_ptr<BatchSource> data_;
  Engine engine_;
  Balancer balancer_;
  LoadReporter reporter_;
  StragglerMonitor stragglers_;
  Profiler profiler_;
  std::optional<ReportFiles> files_;  // Only rank 0 has them.
  IntervalLog interval_;
  v1::TrainingProgress progress_;
};

}  // namespace ballast::trainer
