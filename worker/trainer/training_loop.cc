#include "worker/trainer/training_loop.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/plan_layout.h"
#include "formats/dataset.h"
#include "worker/trainer/balancer.h"
#include "worker/trainer/engine.h"
#include "worker/trainer/from_plan.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/load_reporter.h"
#include "worker/trainer/log_lines.h"
#include "worker/trainer/report_files.h"
#include "worker/trainer/stopwatch.h"

namespace ballast::trainer {
namespace {

// One bad batch passes. This many in a row mean that the weights themselves overflow.
constexpr int kMaxSkippedInARow = 10;

void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

formats::Dataset OpenDataset(const v1::Plan& plan) {
  absl::StatusOr<formats::Dataset> dataset =
      formats::Dataset::Open(plan.args(), PatchOrEmpty(plan, v1::Patch::kTokenizer).tokenizer());
  ThrowIfError(dataset.status());
  return *std::move(dataset);
}

class TrainingLoop {
 public:
  TrainingLoop(const v1::Plan& plan, parallel::Communicator& communicator, WorkerLink& link)
      : plan_(plan),
        args_(plan.args()),
        communicator_(communicator),
        link_(link),
        dataset_(OpenDataset(plan)),
        schedule_(ScheduleOf(args_)),
        engine_(EngineConfigOf(plan), communicator),
        balancer_(plan, communicator, engine_),
        reporter_(engine_, balancer_, communicator.grid(), link),
        interval_(args_) {
    if (is_first_rank()) files_.emplace(plan, 1, link);
  }

  void Run() {
    const int64_t last = args_.train_iters();
    const bool evaluates = args_.has_eval_interval() && args_.eval_iters() > 0;
    for (int64_t iteration = 1; iteration <= last; ++iteration) {
      Step(iteration);
      Balance(iteration);
      if (evaluates && (iteration % args_.eval_interval() == 0 || iteration == last)) {
        Evaluate(layout::kValidation, iteration);
      }
    }
    if (evaluates) Evaluate(layout::kTest, last);
    Summarize();
  }

 private:
  bool is_first_rank() const { return communicator_.grid().rank == 0; }

  void Publish(const v1::Event& event) {
    if (!is_first_rank()) return;
    files_->Add(event);
    link_.SendEvent(event);
  }

  void Log(std::string_view line) {
    if (is_first_rank()) link_.Log(line);
  }

  // This rank's part of `steps` global batches. As in Megatron, each rank takes one micro-batch
  // from each run of samples.
  Batches BatchesOf(layout::Split split, int64_t first_step, int64_t steps) const {
    const layout::RankGrid& grid = communicator_.grid();
    const int64_t samples = args_.micro_batch_size();
    const int64_t run = samples * grid.data_parallel();
    const int64_t first = first_step * args_.global_batch_size() + samples * grid.data_index();
    const int64_t width = args_.seq_length() + 1;
    return {steps * args_.global_batch_size() / run, [=, this](int64_t index) {
              MicroBatch batch{kernels::Empty({samples, width}, at::kLong), first + index * run};
              const std::span ids(batch.tokens.data_ptr<int64_t>(), samples * width);
              for (int64_t i = 0; i < samples; ++i) {
                ThrowIfError(dataset_.ReadSample(split, batch.first_sample + i,
                                                 ids.subspan(i * width, width)));
              }
              return batch;
            }};
  }

  void Step(int64_t iteration) {
    const Stopwatch stopwatch;
    const double learning_rate =
        schedule_.LearningRate(engine_.optimizer().steps() * args_.global_batch_size());
    engine_.ComputeGradients(BatchesOf(layout::kTrain, iteration - 1, 1));
    const StepResult result = engine_.Update(learning_rate);
    balancer_.Observe(result);

    v1::Event event;
    v1::StepEvent& step = *event.mutable_step();
    step.set_iteration(iteration);
    step.set_lm_loss(result.loss);
    step.set_aux_loss(result.aux_loss);
    step.set_grad_norm(result.gradient_norm);
    step.set_learning_rate(learning_rate);
    step.set_tokens(int64_t{args_.global_batch_size()} * args_.seq_length());
    step.set_z_loss(result.z_loss);
    step.set_gather_wait_seconds(result.gather.wait_seconds);
    step.set_gathers_out_of_order(result.gather.out_of_order);
    step.set_skipped(result.skipped);
    reporter_.Report(result, iteration == args_.train_iters(), step);
    if (files_) files_->AddLoads(iteration, result);
    step.set_seconds(stopwatch.Seconds());
    Publish(event);

    interval_.Add(step);
    if (iteration % args_.log_interval() == 0 || iteration == args_.train_iters()) {
      Log(interval_.TakeLine(absl::Now()));
    }
    CountSkips(step);
  }

  void CountSkips(const v1::StepEvent& step) {
    skipped_in_a_row_ = step.skipped() ? skipped_in_a_row_ + 1 : 0;
    if (!step.skipped()) return;
    Log(absl::StrFormat("Skipped step %d: its loss or gradient is not finite.", step.iteration()));
    // A job that ends in a shorter run, or never took a step, has not succeeded either.
    const bool last = step.iteration() == args_.train_iters();
    if (skipped_in_a_row_ < (last ? std::min<int64_t>(2, step.iteration()) : kMaxSkippedInARow))
      return;
    throw std::runtime_error(absl::StrFormat(
        "The loss or gradient was non-finite in %d steps in a row, up to step %d. Lower --lr or "
        "--init-method-std, or lengthen the warm-up.",
        skipped_in_a_row_, step.iteration()));
  }

  void Balance(int64_t iteration) {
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
  void Evaluate(layout::Split split, int64_t iteration) {
    if (!dataset_.HasSamples(split)) return;
    v1::Event event;
    v1::EvalEvent& evaluation = *event.mutable_eval();
    evaluation.set_iteration(iteration);
    evaluation.set_split(layout::kSplitNames[split]);
    evaluation.set_lm_loss(engine_.Evaluate(BatchesOf(split, 0, args_.eval_iters())));
    Publish(event);
    Log(EvaluationLine(evaluation));
  }

  void Summarize() {
    v1::Event event;
    v1::SummaryEvent& summary = *event.mutable_summary();
    summary.set_parameters(plan_.parameters());
    summary.set_weights_digest(absl::StrFormat("%016x", engine_.WeightsDigest()));
    if (HasPatch(plan_, v1::Patch::kUpdateRule)) {
      summary.set_ema_digest(
          absl::StrFormat("%016x", engine_.WeightsDigest(optim::Digested::kAverages)));
    }
    for (const MemoryUse& memory : communicator_.world().Collect<MemoryUse>({engine_.Memory()})) {
      *summary.add_ranks() = ToProto(memory);
    }
    Publish(event);
  }

  const v1::Plan& plan_;
  const v1::Args& args_;
  parallel::Communicator& communicator_;
  WorkerLink& link_;
  formats::Dataset dataset_;
  optim::Schedule schedule_;
  Engine engine_;
  Balancer balancer_;
  LoadReporter reporter_;
  std::optional<ReportFiles> files_;  // On the first rank.
  IntervalLog interval_;
  int skipped_in_a_row_ = 0;
};

}  // namespace

void Train(const v1::Plan& plan, parallel::Communicator& communicator, WorkerLink& link) {
  // After an exception, background tasks may still use the engine until the process ends.
  static absl::NoDestructor<TrainingLoop> loop(plan, communicator, link);
  loop->Run();
}

}  // namespace ballast::trainer
