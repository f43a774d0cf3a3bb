#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ballast::hugging_face {

inline constexpr std::string_view kAdapterConfigName = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsName = "adapter_model.safetensors";

// What Ballast reads and writes of a PEFT folder's adapter_config.json.
struct PeftConfig {
  std::string base;
  int64_t rank = 8;
  double alpha = 8;  // The scale is always this over `rank`, also where the file has `use_rslora`.
  double dropout = 0;
  int64_t gate_up_rank = 0;  // The rank on fused experts' gate_up_proj, if it has its own.
  bool transposes = false;   // It is `fan_in_fan_out`, which only describes the base.
  std::set<std::string> target_modules;  // It is not read, since the tensors' names say the same.
  std::set<std::string> target_parameters;
};

// It refuses, by name, each setting with which PEFT would compute something else.
absl::StatusOr<PeftConfig> ReadPeftConfig(const std::filesystem::path& folder);
std::string PeftConfigText(const PeftConfig& config);

}  // namespace ballast::hugging_face
