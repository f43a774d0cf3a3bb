#include "worker/trainer/loop/trainer.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/system/stopwatch.h"
#include "formats/checkpoint/manifest.h"
#include "layout/flops.h"
#include "worker/trainer/loop/step_event.h"
#include "worker/trainer/optim/lr_schedule.h"

namespace ballast::trainer {
namespace {

// A bad batch is skipped. This many skipped steps in a row mean that the model has diverged.
constexpr int kMaxSkippedInARow = 10;

}  // namespace

Trainer::Trainer(const JobConfig& job, distributed::Communicator& communicator, ReportSink& sink)
    : job_(job),
      communicator_(communicator),
      sink_(sink),
      engine_(job.engine, communicator),
      balancer_(job, communicator, engine_),
      reporter_(engine_, balancer_, communicator.grid(), sink),
      profiler_(job.reports.profile, communicator.grid().rank, engine_.phases(), sink),
      interval_(job.loop.train_iters, job.loop.log_throughput) {}

void Trainer::ContinueFrom(const v1::CheckpointManifest& manifest,
                           std::unique_ptr<BatchSource> data) {
  data_ = std::move(data);
  progress_ = manifest.progress();
  balancer_.ReadFrom(manifest);
  if (is_rank_zero()) files_.emplace(job_, progress_.iteration() + 1, sink_);
}

v1::CheckpointManifest Trainer::State() const {
  v1::CheckpointManifest manifest;
  *manifest.mutable_progress() = progress_;
  if (is_rank_zero()) balancer_.WriteTo(manifest);
  return manifest;
}

void Trainer::Publish(const v1::Event& event) {
  if (!is_rank_zero()) return;
  files_->AddEvent(event);
  sink_.SendEvent(event);
}

void Trainer::Log(std::string_view line) {
  if (is_rank_zero()) sink_.Log(line);
}

void Trainer::Advance() {
  progress_.set_iteration(progress_.iteration() + 1);
  const int64_t consumed = progress_.consumed_samples();
  progress_.set_consumed_samples(consumed + data_->SamplesOfStep(consumed));
  progress_.clear_validation_loss();
}

// As in Megatron, the learning-rate schedule does not advance.
void Trainer::PassOverStep() {
  engine_.phases().Enter(Phase::kData);
  Advance();
  Log(absl::StrFormat("Passed over step %d for --iterations-to-skip.", progress_.iteration()));
}

void Trainer::Step() {
  const Stopwatch stopwatch;
  const int64_t iteration = progress_.iteration() + 1;
  const int64_t batch = job_.batch_schedule.SizeAt(progress_.consumed_samples());
  const double learning_rate = optim::LearningRate(job_.lr_schedule, progress_.scheduled_samples());
  profiler_.BeforeStep(iteration);
  engine_.phases().Enter(Phase::kData);
  const StepBatches data = data_->Step(progress_.consumed_samples());
  engine_.ComputeGradients(data.batches, learning_rate);
  const StepResult result = engine_.Update();
  if (result.skipped && job_.engine.layout.releases_gradients) {
    throw Diverged(absl::StrFormat(
        "The loss or gradient of step %d is not finite, and under --release-gradients the step has "
        "changed weights already. Nothing of it was saved. Resume with --iterations-to-skip %d, or "
        "without --release-gradients, or with a lower --lr.",
        iteration, iteration));
  }
  balancer_.Observe(result);
  Advance();
  if (!result.skipped) progress_.set_scheduled_samples(progress_.scheduled_samples() + batch);

  v1::Event event;
  v1::StepEvent& step = *event.mutable_step();
  step.set_iteration(iteration);
  SetLossesAndMetrics(result, step);
  step.set_learning_rate(learning_rate);
  step.set_next_learning_rate(optim::LearningRate(job_.lr_schedule, progress_.scheduled_samples()));
  step.set_global_batch_size(batch);
  step.set_tokens(data.tokens);
  step.set_skipped(result.skipped);
  stragglers_.Observe(result.times, step);
  reporter_.Report(result, iteration == job_.loop.train_iters, step);
  step.set_seconds(stopwatch.Seconds());
  const double flops = layout::TrainingFlopsPerToken(job_.engine.model.shape, data.mean_length) *
                       static_cast<double>(step.tokens());
  step.set_tflops_per_rank(flops / 1e12 / step.seconds() / job_.grid.world);
  if (files_) files_->AddStep(step, result);
  Publish(event);
  profiler_.AfterStep(iteration);
  interval_.Add(step, result.losses);
  if (iteration % job_.loop.log_interval == 0 || iteration == job_.loop.train_iters) LogInterval();
  CountSkips(step);
}

void Trainer::LogInterval() {
  v1::Event event = LogEvent(interval_.TakeLine(absl::Now(), progress_.consumed_samples()));
  event.mutable_log()->set_is_iteration_line(true);
  Publish(event);
}

void Trainer::CountSkips(const v1::StepEvent& step) {
  const int in_a_row = step.skipped() ? progress_.skipped_in_a_row() + 1 : 0;
  progress_.set_skipped_in_a_row(in_a_row);
  if (!step.skipped()) return;
  Log(absl::StrFormat("Skipped step %d: its loss or gradient is not finite.", step.iteration()));
  // A job also fails if it ends on two skipped steps, or if it skipped its only step.
  const bool last = step.iteration() == job_.loop.train_iters;
  if (in_a_row < (last ? std::min<int64_t>(2, step.iteration()) : kMaxSkippedInARow)) return;
  throw Diverged(absl::StrFormat(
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

bool Trainer::Evaluate(layout::Split split, const std::function<bool()>& interrupted) {
  const Batches batches = data_->Evaluation(split);
  if (batches.count == 0) return true;
  const std::optional<StepResult> result = engine_.Evaluate(batches, interrupted);
  if (!result) return false;
  if (split == layout::kValidation) progress_.set_validation_loss(result->lm_loss());
  v1::Event event;
  v1::EvalEvent& evaluation = *event.mutable_eval();
  evaluation.set_iteration(progress_.iteration());
  evaluation.set_split(layout::kSplitNames[split]);
  evaluation.set_lm_loss(result->lm_loss());
  if (job_.engine.model.dpo) {
    evaluation.set_reward_margin(result->loss(kRewardMargin));
    evaluation.set_reward_accuracy(result->loss(kRewardAccuracy));
  }
  Publish(event);
  Log(EvaluationLine(evaluation));
  return true;
}

void Trainer::Summarize() {
  engine_.phases().Enter(Phase::kSummary);
  v1::Event event;
  v1::SummaryEvent& summary = *event.mutable_summary();
  summary.set_iteration(progress_.iteration());
  summary.set_parameters(job_.parameters);
  summary.set_weights_digest(checkpoint::DigestText(engine_.WeightsDigest()));
  if (job_.engine.optimizer.ema_decay) {
    summary.set_ema_digest(checkpoint::DigestText(engine_.WeightsDigest(kEma)));
  }
  for (const MemoryUse& memory :
       communicator_.world().GatherValues<MemoryUse>({engine_.Memory()})) {
    *summary.add_ranks() = ToProto(memory);
  }
  Publish(event);
}

}  // namespace ballast::trainer
