#pragma once

#include <optional>
#include <string>

#include "cli/client/client.h"
#include "cli/parsing/command.h"

namespace ballast::cli {

struct FollowOptions {
  bool json = false;
  absl::Duration patience;  // For a coordinator that has gone away.
};

// Shows a job's events from its start to its end, as `run` and `watch` do.
absl::StatusOr<ExitStatus> FollowJob(const Client& client, const std::string& job_id,
                                     const FollowOptions& options);

// The line that a log or state event has in a job's log.
std::optional<std::string> LogText(const v1::Event& event);

}  // namespace ballast::cli
