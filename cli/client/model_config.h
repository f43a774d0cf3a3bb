#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "cli/client/job_input.h"

namespace ballast::cli {

// If JOB is a Hugging Face config.json or a folder with one, returns that file. Otherwise it
// returns an empty path.
std::filesystem::path ModelConfigAt(const std::filesystem::path& job);

// Gives the job the architecture in a config.json. The flags that the job has win.
absl::Status TakeArchitecture(const std::filesystem::path& config, JobInput& input);

// Whether `load` names a Hugging Face model that has no weights.
bool LoadsOnlyConfig(const v1::JobSpec& spec);

// Replaces such a `load` by its architecture.
absl::Status TakeArchitectureOfLoad(JobInput& input);

}  // namespace ballast::cli
