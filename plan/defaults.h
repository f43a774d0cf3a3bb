#pragma once

namespace ballast::plan {

// Where profiler traces go if a job gives neither `profile-save-path` nor `tensorboard-dir`.
inline constexpr const char* kDefaultProfileFolder = "profile_dir";

}  // namespace ballast::plan
