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
  // The working folder at the launch, against which relative paths are resolved.
  std::filesystem::path folder;
  // Errors come first, one for each reason why flags are unknown and so missing from `settings`.
  // Warnings follow.
  std::vector<v1::Diagnostic> diagnostics;
};

// Whether the file's extension or its #! line shows that it is a shell script.
bool IsLaunchScript(const std::filesystem::path& path, std::string_view text);

// The job that a bash script would start. Nothing in it is executed, and time and memory are
// bounded whatever it holds. If it starts no job, the error is InvalidArgument and names the line,
// where there is one.
absl::StatusOr<ScriptJob> ReadLaunchScript(const std::filesystem::path& path, std::string_view text,
                                           const ScriptInput& input);

}  // namespace ballast::formats
