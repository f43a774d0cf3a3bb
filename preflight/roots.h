#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"

namespace ballast::preflight {

// The folders to which a worker confines its jobs. With none, a job may use any path.
class Roots {
 public:
  static absl::StatusOr<Roots> Open(const std::vector<std::string>& folders);

  const std::vector<std::filesystem::path>& folders() const { return folders_; }

  // No job may name this file, even if there are no roots.
  void AddSecret(const std::filesystem::path& file) { secrets_.push_back(file); }

  // Where the path leads through all its links, whether or not anything is there yet.
  bool Allow(const std::filesystem::path& path) const;

  // An error for each flag that leads outside: by itself, by the files of an indexed data set or
  // of a tokenizer, or by a link among checkpoints. It reads no file, and says nothing of what is
  // outside.
  std::vector<v1::Diagnostic> Check(const v1::Args& args) const;

  // A warning if the timelines' folder leads outside. The job runs without them, so `Check` passes
  // over that folder.
  std::optional<v1::Diagnostic> WarnOfTimelines(const v1::Args& args) const;

 private:
  std::string Listed() const;
  bool AllowFor(const std::string& flag, const std::string& path) const;
  bool AllowCheckpoints(const std::filesystem::path& folder) const;

  std::vector<std::filesystem::path> folders_;
  std::vector<std::filesystem::path> secrets_;
};

}  // namespace ballast::preflight
