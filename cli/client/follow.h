#pragma once

#include <optional>
#include <string>

#include "cli/client/client.h"
#include "cli/parsing/command.h"

namespace ballast::cli {

struct FollowOptions {
  bool json = false;
  absl::Duration reconnect_timeout;  // How long to wait for a coordinator that has gone away.
};

// Shows a job's events from its start to its end, as `run` and `watch` do.
absl::StatusOr<ExitStatus> FollowJob(const Client& client, const std::string& job_id,
                                     const FollowOptions& options);

// The event's line in a job's log. Only log events and changes of state have one.
std::optional<std::string> LogText(const v1::Event& event);

}  // namespace ballast::cli
