#include "worker/trainer/loop/report_files.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "worker/trainer/loop/log_lines.h"

namespace ballast::trainer {
namespace {

// The tags are Megatron's, so that its runs and Ballast's share their charts.
formats::TensorBoardWriter::Scalars ScalarsOf(const v1::StepEvent& step, const StepResult& result) {
  formats::TensorBoardWriter::Scalars scalars = {
      {"learning-rate", step.next_learning_rate()},
      {"batch-size", static_cast<double>(step.global_batch_size())},
      {"iteration-time", step.seconds()},
      {"throughput", step.tflops_per_rank()},
      {"tokens-per-second", static_cast<double>(step.tokens()) / step.seconds()}};
  if (step.skipped()) return scalars;
  for (const StepMetric& loss : result.losses) scalars.emplace_back(loss.label, loss.value);
  for (const StepMetric& metric : result.metrics) {
    if (!metric.label.empty()) scalars.emplace_back(metric.label, metric.value);
  }
  if (!step.rank_tokens().empty()) {
    scalars.emplace_back("expert-imbalance", step.expert_imbalance());
  }
  return scalars;
}

}  // namespace

ReportFiles::ReportFiles(const JobConfig& job, int64_t first_iteration, ReportSink& sink)
    : job_(job), sink_(sink) {
  const ReportConfig& reports = job.reports;
  if (!reports.load_trace_path.empty()) {
    auto writer = formats::LoadTraceWriter::Open(
        reports.load_trace_path, job.engine.model.shape.experts, first_iteration - 1);
    if (Succeeded(writer.status())) load_trace_ = *std::move(writer);
  }
  if (!reports.tensorboard_folder.empty()) {
    auto writer = formats::TensorBoardWriter::Open(reports.tensorboard_folder, first_iteration);
    if (Succeeded(writer.status())) tensorboard_ = *std::move(writer);
  }
}

void ReportFiles::AddStep(const v1::StepEvent& step, const StepResult& result) {
  for (const LayerLoad& load : result.layers) {
    if (load_trace_ &&
        !Succeeded(load_trace_->Write(step.iteration() - 1, load.layer, load.expert_tokens))) {
      load_trace_.reset();
    }
  }
  if (tensorboard_ && step.iteration() % job_.reports.tensorboard_interval == 0) {
    Chart(step.iteration(), ScalarsOf(step, result));
  }
}

void ReportFiles::AddEvent(const v1::Event& event) {
  if (event.has_eval()) {
    const std::string tag = absl::StrCat("lm loss ", event.eval().split());
    const double loss = event.eval().lm_loss();
    Chart(event.eval().iteration(), {{tag, loss}, {tag + " ppl", Perplexity(loss)}});
  } else if (event.has_placement()) {
    Chart(event.placement().iteration(), {{"experts-moved", event.placement().experts_moved()}});
  }
}

void ReportFiles::Chart(int64_t iteration, const formats::TensorBoardWriter::Scalars& scalars) {
  if (tensorboard_ && !Succeeded(tensorboard_->Write(iteration, scalars))) tensorboard_.reset();
}

bool ReportFiles::Succeeded(const absl::Status& status) const {
  if (status.ok()) return true;
  sink_.Log(absl::StrCat(status.message(), " Training goes on without that file."));
  return false;
}

}  // namespace ballast::trainer
