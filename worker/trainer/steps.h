#pragma once

#include <functional>
#include <optional>

#include "ballast/v1/checkpoint.pb.h"
#include "formats/dataset.h"
#include "worker/trainer/balancer.h"
#include "worker/trainer/engine.h"
#include "worker/trainer/load_reporter.h"
#include "worker/trainer/log_lines.h"
#include "worker/trainer/optim/schedule.h"
#include "worker/trainer/pace.h"
#include "worker/trainer/profiler.h"
#include "worker/trainer/report_files.h"
#include "worker/trainer/worker_link.h"

namespace ballast::trainer {

// The things that a job does, each with its events and log lines. The loop decides when.
// All ranks make the same calls. Failures are exceptions.
class Steps {
 public:
  Steps(const v1::Plan& plan, parallel::Communicator& communicator, WorkerLink& link);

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
  parallel::Communicator& communicator_;
  WorkerLink& link_;
  formats::Dataset dataset_;
  optim::Schedule schedule_;
  Engine engine_;
  Balancer balancer_;
  LoadReporter reporter_;
  Pace pace_;
  Profiler profiler_;
  std::optional<ReportFiles> files_;  // On the first rank.
  IntervalLog interval_;
  v1::TrainingProgress progress_;
};

}  // namespace ballast::trainer
