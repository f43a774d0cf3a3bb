#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ballast::formats {

inline constexpr int64_t kMaxTraceBytes = int64_t{256} << 20;
inline constexpr int kMaxTraceExperts = 4096;
inline constexpr int kMaxTraceLayers = 1024;

// The tokens that each expert got, for every step and layer.
struct LoadTrace {
  std::vector<int64_t> steps;   // The file's step numbers, in ascending order.
  std::vector<int64_t> layers;  // The file's layer numbers, in ascending order.
  int experts = 0;
  std::vector<double> loads;  // [step][layer][expert]; finite and not negative.
  std::vector<std::string> ignored_columns;

  // The arguments are indices into `steps` and `layers`.
  std::span<const double> LoadsAt(size_t step, size_t layer) const {
    return std::span(loads).subspan((step * layers.size() + layer) * experts, experts);
  }
};

// Reads CSV with the columns `step,layer,e0,e1,...`, in the forms that docs/balancing.md lists.
// The path "-" is standard input. An error names the file, the line, the value and the fix.
absl::StatusOr<LoadTrace> ReadLoadTrace(const std::filesystem::path& path);

// Like `ReadLoadTrace`, for text with LF line ends. Errors call the text `name`.
absl::StatusOr<LoadTrace> ParseLoadTrace(std::string_view text, std::string_view name);

}  // namespace ballast::formats
