#pragma once

#include <optional>

#include "ballast/v1/event.pb.h"
#include "formats/reports/load_trace_writer.h"
#include "formats/reports/tensorboard.h"
#include "plan/config/job.h"
#include "worker/trainer/engine/step_result.h"
#include "worker/trainer/loop/report_sink.h"

namespace ballast::trainer {

// Writes the job's TensorBoard events and its CSV of expert loads, on rank 0. If a file cannot be
// written, it logs that and the job goes on without the file.
class ReportFiles {
 public:
  ReportFiles(const JobConfig& job, int64_t first_iteration, ReportSink& sink);

  void AddStep(const v1::StepEvent& step, const StepResult& result);
  // Evaluations and expert migrations are charted. Other events are ignored.
  void AddEvent(const v1::Event& event);

 private:
  void Chart(int64_t iteration, const formats::TensorBoardWriter::Scalars& scalars);
  bool Succeeded(const absl::Status& status) const;

  const JobConfig& job_;
  ReportSink& sink_;
  std::optional<formats::LoadTraceWriter> load_trace_;
  std::optional<formats::TensorBoardWriter> tensorboard_;
};

}  // namespace ballast::trainer
