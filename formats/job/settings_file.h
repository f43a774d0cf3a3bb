#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "common/flags.h"

namespace ballast::formats {

// Reads a job file or a daemon's config: a YAML or JSON map from flag names to values or lists of
// values. Keys under `args` and `extra_args` count as top-level ones. A broken line or a repeated
// key is an error that gives its line.
absl::StatusOr<std::vector<Setting>> ReadSettingsFile(const std::filesystem::path& path);

}  // namespace ballast::formats
