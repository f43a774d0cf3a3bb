#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "ballast/v1/job.pb.h"
#include "common/flags.h"

namespace ballast::formats {

// Applies settings to a spec, replacing its values. Relative paths are resolved against `base`.
// Nothing fails here: an unknown name or a value that does not parse travels in `extra_args`, so
// that it is reported together with the job's other mistakes.
void ApplySettings(std::span<const Setting> settings, const std::filesystem::path& base,
                   v1::JobSpec& spec);

// Takes a flag out of a spec. Returns false if it is neither declared nor in the spec.
bool UnsetFlag(const std::string& name, v1::JobSpec& spec);

// The YAML from which `ReadSettingsFile` and `ApplySettings` make the same job.
std::string JobFileText(const v1::JobSpec& spec);

// The setting's words, made absolute if its flag holds paths. A blend's weights stay as they are.
std::vector<std::string> ResolvePaths(const Flag& flag, const Setting& setting,
                                      const std::filesystem::path& base);

}  // namespace ballast::formats
