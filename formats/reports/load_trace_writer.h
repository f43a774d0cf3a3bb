#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "formats/files/output_file.h"

namespace ballast::formats {

// Writes `step,layer,e0,e1,...`, with steps and layers counted from 0.
class LoadTraceWriter {
 public:
  // Refuses to replace a file that is not a trace. Writes nothing.
  static absl::Status CheckPath(const std::filesystem::path& path);

  // Keeps an earlier attempt's rows before `first_step`.
  static absl::StatusOr<LoadTraceWriter> Open(const std::filesystem::path& path, int experts,
                                              int64_t first_step);

  absl::Status Write(int64_t step, int layer, std::span<const double> tokens);

 private:
  explicit LoadTraceWriter(OutputFile file) : file_(std::move(file)) {}

  OutputFile file_;
};

}  // namespace ballast::formats
