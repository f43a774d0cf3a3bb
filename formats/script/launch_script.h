#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "common/flags.h"

namespace ballast::formats {

inline constexpr int64_t kMaxScriptBytes = 1 << 20;

// How a script would have been started.
struct ScriptInput {
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;
  std::filesystem::path folder;  // The working folder.
  // Flags that are set some other way, so that the script's values for them do not matter.
  std::set<std::string> overridden;
  // Whether to read the files that it sources, and the scripts that it starts.
  bool reads_other_files = true;
};

struct ScriptJob {
  // The training program's flags, each once, and world-size.
  std::vector<Setting> settings;
  // The working folder at the launch, from which relative paths count.
  std::filesystem::path folder;
  // An error for each cause of flags that cannot be known, which `settings` lacks; then warnings.
  std::vector<v1::Diagnostic> diagnostics;
};

// By its extension or its #! line.
bool IsLaunchScript(const std::filesystem::path& path, std::string_view text);

// The job that a bash script would start. Nothing in it is executed, and time and memory are
// bounded whatever it holds. InvalidArgument, with the line if there is one, if it starts no job.
absl::StatusOr<ScriptJob> ReadLaunchScript(const std::filesystem::path& path, std::string_view text,
                                           const ScriptInput& input);

}  // namespace ballast::formats
