#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ballast/v1/job.pb.h"

namespace ballast::features::layouts {

// Edits to a job's flags, which a command line can express.
struct FlagChanges {
  std::vector<std::string> unset;
  std::vector<std::pair<std::string, std::string>> set;  // A switch has an empty value.

  // A flag that is set need not be unset first, so it leaves that list.
  void Set(std::string_view flag, const absl::AlphaNum& value = "");
  void Add(const FlagChanges& more);

  // The job as it is if `Words` follow its own flags.
  v1::JobSpec AppliedTo(v1::JobSpec spec) const;
  std::vector<std::string> Words() const;
};

// Whether the job's own text has the flag, at any value.
bool Names(const v1::JobSpec& spec, std::string_view flag);

}  // namespace ballast::features::layouts
