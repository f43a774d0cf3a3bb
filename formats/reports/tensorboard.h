#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/files/output_file.h"

namespace ballast::formats {

// A new TensorBoard event file of scalars.
class TensorBoardWriter {
 public:
  using Scalars = std::vector<std::pair<std::string_view, double>>;

  // TensorBoard hides what the folder's earlier files hold from `first_step` on.
  static absl::StatusOr<TensorBoardWriter> Open(const std::filesystem::path& folder,
                                                int64_t first_step);

  absl::Status Write(int64_t step, const Scalars& scalars);

 private:
  explicit TensorBoardWriter(OutputFile file) : file_(std::move(file)) {}

  OutputFile file_;
};

}  // namespace ballast::formats
