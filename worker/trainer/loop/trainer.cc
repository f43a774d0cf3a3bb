#include "worker/trainer/loop/trainer.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/system/stopwatch.h"
#include "formats/checkpoint/manifest.h"
#include "plan/read.h"
#include "worker/trainer/from_plan.h"

namespace ballast::trainer {
namespace {

// One bad batch passes. This many in a row mean that the weights themselves overflow.
constexpr int kMaxSkippedInARow = 10;

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

data::Dataset OpenDataset(const v1::Plan& plan) {
  absl::StatusOr<data::Dataset> dataset =
      data::Dataset::Open(plan.args(), PatchOrEmpty(plan, v1::Patch::kTokenizer).tokenizer());
  ThrowIfError(dataset.status());
  return *std::move(dataset);
}

}  // namespace

Trainer::Trainer(const v1::Plan& plan, distributed::Communicator& communicator, WorkerLink& link)
    : plan_(plan),
      args_(plan.args()),
      communicator_(communicator),
      link_(link),
      dataset_(OpenDataset(plan)),
      schedule_(ScheduleOf(args_)),
      engine_(EngineConfigOf(plan), communicator),
      balancer_(plan, communicator, engine_),
      reporter_(engine_, balancer_, communicator.grid(), link),
      profiler_(plan, communicator.grid().rank, engine_.phases(), link),
      interval_(args_) {}

void Trainer::ContinueFrom(const v1::CheckpointManifest& manifest) {
  progress_ = manifest.progress();
  balancer_.ReadFrom(manifest);
  if (is_first_rank()) files_.emplace(plan_, progress_.iteration() + 1, link_);
}

v1::CheckpointManifest Trainer::State() const {
  v1::CheckpointManifest manifest;
  *manifest.mutable_progress() = progress_;
  if (is_first_rank()) balancer_.WriteTo(manifest);
  return manifest;
}

void Trainer::Publish(const v1::Event& event) {
  if (!is_first_rank()) return;
  files_->Add(event);
  link_.SendEvent(event);
}

void Trainer::Log(std::string_view line) {
  if (is_first_rank()) link_.Log(line);
}

// This rank's part of `steps` global batches. As in Megatron, each rank takes one micro-batch from
// each run of samples.
Batches Trainer::BatchesOf(layout::Split split, int64_t first_sample, int64_t steps) const {
  const layout::RankGrid& grid = communicator_.grid();
  const int64_t samples = args_.micro_batch_size();
  const int64_t run = samples * grid.data_parallel();
  const int64_t first = first_sample + samples * grid.data_index();
  const int64_t width = args_.seq_length() + 1;
  return {steps * args_.global_batch_size() / run, [=, this](int64_t index) {
            MicroBatch batch{at::empty({samples, width}, at::kLong), first + index * run};
            const std::span ids(batch.tokens.data_ptr<int64_t>(), samples * width);
            for (int64_t i = 0; i < samples; ++i) {
              ThrowIfError(dataset_.ReadSample(split, batch.first_sample + i,
                                               ids.subspan(i * width, width)));
            }
            return batch;
          }};
}

void Trainer::Step() {
  const Stopwatch stopwatch;
  const int64_t iteration = progress_.iteration() + 1;
  const int64_t batch = args_.global_batch_size();
  const double learning_rate = schedule_.LearningRate(progress_.scheduled_samples());
  profiler_.BeforeStep(iteration);
  engine_.ComputeGradients(BatchesOf(layout::kTrain, progress_.consumed_samples(), 1));
  const StepResult result = engine_.Update(learning_rate);
  balancer_.Observe(result);
  progress_.set_iteration(iteration);
  progress_.set_consumed_samples(progress_.consumed_samples() + batch);
  if (!result.skipped) progress_.set_scheduled_samples(progress_.scheduled_samples() + batch);

  v1::Event event;
  v1::StepEvent& step = *event.mutable_step();
  step.set_iteration(iteration);
  step.set_lm_loss(result.loss);
  step.set_aux_loss(result.aux_loss);
  step.set_z_loss(result.z_loss);
  step.set_grad_norm(result.gradient_norm);
  step.set_learning_rate(learning_rate);
  step.set_tokens(batch * args_.seq_length());
  step.set_gather_wait_seconds(result.gather.wait_seconds);
  step.set_gathers_out_of_order(result.gather.out_of_order);
  step.set_skipped(result.skipped);
  pace_.Observe(result.times, step);
  reporter_.Report(result, iteration == args_.train_iters(), step);
  if (files_) files_->AddLoads(iteration, result);
  step.set_seconds(stopwatch.Seconds());
  Publish(event);
  profiler_.AfterStep(iteration);

  interval_.Add(step);
  if (iteration % args_.log_interval() == 0 || iteration == args_.train_iters()) {
    Log(interval_.TakeLine(absl::Now(), progress_.consumed_samples()));
  }
  CountSkips(step);
}

void Trainer::CountSkips(const v1::StepEvent& step) {
  const int in_a_row = step.skipped() ? progress_.skipped_in_a_row() + 1 : 0;
  progress_.set_skipped_in_a_row(in_a_row);
  if (!step.skipped()) return;
  Log(absl::StrFormat("Skipped step %d: its loss or gradient is not finite.", step.iteration()));
  // A job that ends in a shorter run, or never took a step, has not succeeded either.
  const bool last = step.iteration() == args_.train_iters();
  if (in_a_row < (last ? std::min<int64_t>(2, step.iteration()) : kMaxSkippedInARow)) return;
  throw std::runtime_error(absl::StrFormat(
      "The loss or gradient was non-finite in %d steps in a row, up to step %d. Lower --lr or "
      "--init-method-std, or lengthen the warm-up.",
      in_a_row, step.iteration()));
}

void Trainer::Balance() {
  const int64_t iteration = progress_.iteration();
  if (const std::optional<v1::PlacementEvent> plan = balancer_.Rebalance(iteration)) {
    v1::Event event;
    *event.mutable_placement() = *plan;
    Publish(event);
    if (plan->experts_moved() > 0) {
      Log(absl::StrFormat(
          "Moved %d experts after step %d: imbalance %.3f -> %.3f (lower bound %.3f).",
          plan->experts_moved(), iteration, plan->imbalance_before(), plan->imbalance_after(),
          plan->lower_bound()));
    }
  }
  for (const std::string& line : balancer_.ReportLines(iteration)) Log(line);
}

// Always on the split's first samples, so that one evaluation compares with the next.
bool Trainer::Evaluate(layout::Split split, const std::function<bool()>& interrupted) {
  if (!dataset_.HasSamples(split)) return true;
  const std::optional<double> loss =
      engine_.Evaluate(BatchesOf(split, 0, args_.eval_iters()), interrupted);
  if (!loss) return false;
  v1::Event event;
  v1::EvalEvent& evaluation = *event.mutable_eval();
  evaluation.set_iteration(progress_.iteration());
  evaluation.set_split(layout::kSplitNames[split]);
  evaluation.set_lm_loss(*loss);
  Publish(event);
  Log(EvaluationLine(evaluation));
  return true;
}

void Trainer::Summarize() {
  engine_.phases().Enter(Phase::kSummary);
  v1::Event event;
  v1::SummaryEvent& summary = *event.mutable_summary();
  summary.set_iteration(progress_.iteration());
  summary.set_parameters(plan_.parameters());
  summary.set_weights_digest(checkpoint::DigestText(engine_.WeightsDigest()));
  if (HasPatch(plan_, v1::Patch::kUpdateRule)) {
    summary.set_ema_digest(
        checkpoint::DigestText(engine_.WeightsDigest(optim::Digested::kAverages)));
  }
  for (const MemoryUse& memory :
       communicator_.world().AllGatherValues<MemoryUse>({engine_.Memory()})) {
    *summary.add_ranks() = ToProto(memory);
  }
  Publish(event);
}

}  // namespace ballast::trainer
