#pragma once

#include <functional>
#include <optional>

#include "ballast/v1/checkpoint.pb.h"
#include "data/dataset.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/loop/balancer.h"
#include "worker/trainer/loop/load_reporter.h"
#include "worker/trainer/loop/log_lines.h"
#include "worker/trainer/loop/profiler.h"
#include "worker/trainer/loop/report_files.h"
#include "worker/trainer/loop/straggler_monitor.h"
#include "worker/trainer/optim/lr_schedule.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// The things that a job does, each with its events and log lines. The loop decides when.
// All ranks make the same calls. Failures are exceptions.
class Trainer {
 public:
  Trainer(const v1::Plan& plan, distributed::Communicator& communicator, WorkerLink& link);

  Engine& engine() { return engine_; }

  // Call it once, first. An empty manifest is the job's beginning.
  void ContinueFrom(const v1::CheckpointManifest& manifest);
  const v1::TrainingProgress& progress() const { return progress_; }
  // What the next step depends on, beside the engine's tensors.
  v1::CheckpointManifest State() const;

  void Step();
  // Plans, moves and reports experts, as far as that is due after the last step.
  void Balance();
  // Returns false if `interrupted`, which all ranks must answer alike, cut it short.
  bool Evaluate(layout::Split split, const std::function<bool()>& interrupted);
  void Summarize();
  // Call it once, last, if the job ends in order.
  void Close() { profiler_.Finish(); }

  // On rank 0 alone.
  void Log(std::string_view line);

 private:
  bool is_first_rank() const { return communicator_.grid().rank == 0; }
  void Publish(const v1::Event& event);
  Batches BatchesOf(layout::Split split, int64_t first_sample, int64_t steps) const;
  void CountSkips(const v1::StepEvent& step);

  const v1::Plan& plan_;
  const v1::Args& args_;
  distributed::Communicator& communicator_;
  WorkerLink& link_;
  data::Dataset dataset_;
  optim::Schedule schedule_;
  Engine engine_;
  Balancer balancer_;
  LoadReporter reporter_;
  StragglerMonitor pace_;
  Profiler profiler_;
  std::optional<ReportFiles> files_;  // On the first rank.
  IntervalLog interval_;
  v1::TrainingProgress progress_;
};

}  // namespace ballast::trainer
