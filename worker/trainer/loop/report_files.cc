#include "worker/trainer/loop/report_files.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "plan/read.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {

ReportFiles::ReportFiles(const v1::Plan& plan, int64_t first_iteration, WorkerLink& link)
    : plan_(plan), link_(link) {
  if (const v1::Patch* patch = FindPatch(plan, v1::Patch::kLoadTrace)) {
    auto trace = formats::LoadTraceWriter::Open(patch->load_trace().path(),
                                                plan.args().num_experts(), first_iteration - 1);
    if (Succeeded(trace.status())) trace_ = *std::move(trace);
  }
  if (const v1::Patch* patch = FindPatch(plan, v1::Patch::kTensorboard)) {
    auto board = formats::TensorBoardWriter::Open(patch->tensorboard().folder(), first_iteration);
    if (Succeeded(board.status())) board_ = *std::move(board);
  }
}

// The tags are Megatron's, so that its runs and Ballast's share their charts.
void ReportFiles::Add(const v1::Event& event) {
  if (!board_) return;
  const int64_t interval =
      PatchOrEmpty(plan_, v1::Patch::kTensorboard).tensorboard().interval_steps();
  absl::Status status;
  if (event.has_step() && event.step().iteration() % interval == 0) {
    status = board_->Write(event.step().iteration(), ScalarsOf(event.step()));
  } else if (event.has_eval()) {
    const std::string tag = absl::StrCat("lm loss ", event.eval().split());
    const double loss = event.eval().lm_loss();
    status =
        board_->Write(event.eval().iteration(), {{tag, loss}, {tag + " ppl", Perplexity(loss)}});
  } else if (event.has_placement()) {
    status = board_->Write(event.placement().iteration(),
                           {{"experts-moved", event.placement().experts_moved()}});
  }
  if (!Succeeded(status)) board_.reset();
}

formats::TensorBoardWriter::Scalars ReportFiles::ScalarsOf(const v1::StepEvent& step) const {
  formats::TensorBoardWriter::Scalars scalars = {
      {"learning-rate", step.learning_rate()},
      {"batch-size", plan_.args().global_batch_size()},
      {"iteration-time", step.seconds()},
      {"tokens-per-second", static_cast<double>(step.tokens()) / step.seconds()}};
  if (step.skipped()) return scalars;
  scalars.emplace_back("lm loss", step.lm_loss());
  scalars.emplace_back("grad-norm", step.grad_norm());
  if (step.aux_loss() > 0) scalars.emplace_back(AuxLossName(plan_.args()), step.aux_loss());
  if (step.z_loss() > 0) scalars.emplace_back("z_loss", step.z_loss());
  if (!step.rank_tokens().empty())
    scalars.emplace_back("expert-imbalance", step.expert_imbalance());
  return scalars;
}

void ReportFiles::AddLoads(int64_t iteration, const StepResult& result) {
  for (const LayerLoad& load : result.layers) {
    if (trace_ && !Succeeded(trace_->Write(iteration - 1, load.layer, load.expert_tokens))) {
      trace_.reset();
    }
  }
}

bool ReportFiles::Succeeded(const absl::Status& status) const {
  if (!status.ok())
    link_.Log(absl::StrCat(status.message(), " Training goes on without that file."));
  return status.ok();
}

}  // namespace ballast::trainer
