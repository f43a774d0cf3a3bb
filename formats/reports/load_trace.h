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
  std::vector<int64_t> steps;   // Rising, as the file numbers them.
  std::vector<int64_t> layers;  // Likewise.
  int experts = 0;
  std::vector<double> loads;  // [step][layer][expert]; finite and not negative.
  std::vector<std::string> ignored_columns;

  // By position in `steps` and `layers`.
  std::span<const double> LoadsAt(size_t step, size_t layer) const {
    return std::span(loads).subspan((step * layers.size() + layer) * experts, experts);
  }
};

// Reads CSV with the columns `step,layer,e0,e1,...`, in the forms that docs/balancing.md lists.
// The path "-" is standard input. An error names the file, the line, the value and the fix.
absl::StatusOr<LoadTrace> ReadLoadTrace(const std::filesystem::path& path);

// The same for text with LF line ends, which errors call `name`.
absl::StatusOr<LoadTrace> ParseLoadTrace(std::string_view text, std::string_view name);

}  // namespace ballast::formats
