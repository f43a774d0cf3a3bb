#pragma once

#include <cstdint>
#include <optional>

#include "ballast/v1/event.pb.h"
#include "formats/reports/load_trace_writer.h"
#include "formats/reports/tensorboard.h"
#include "worker/trainer/engine/engine.h"
#include "worker/trainer/process/worker_link.h"

namespace ballast::trainer {

// The plan's load trace and TensorBoard file, which one rank writes. A file that cannot be written
// is given up with a line in the log: no report is worth a job.
class ReportFiles {
 public:
  ReportFiles(const v1::Plan& plan, int64_t first_iteration, WorkerLink& link);

  void Add(const v1::Event& event);
  void AddLoads(int64_t iteration, const StepResult& result);

 private:
  formats::TensorBoardWriter::Scalars ScalarsOf(const v1::StepEvent& step) const;
  bool Succeeded(const absl::Status& status) const;

  const v1::Plan& plan_;
  WorkerLink& link_;
  std::optional<formats::LoadTraceWriter> trace_;
  std::optional<formats::TensorBoardWriter> board_;
};

}  // namespace ballast::trainer
