#pragma once

#include <string_view>

// What the readers of a job must know of `profile` and its flags.
namespace ballast {

// Where timelines go without `profile-save-path` or `tensorboard-dir`.
inline constexpr const char* kTimelineFolder = "profile_dir";

// Of a declared flag. No fault in one of these refuses a job: training does not depend on them, and
// jobs have been accepted with any value there.
inline bool IsTimelineFlag(std::string_view name) {
  return name == "profile" || name.starts_with("profile-");
}

}  // namespace ballast
