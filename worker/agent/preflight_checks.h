#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ballast/v1/worker_link.pb.h"
#include "preflight/roots.h"

namespace ballast::agent {

// The command of the `ballast` program that serves one check. It is not for users.
inline constexpr const char* kCheckCommand = "internal-check";

// Runs each preflight check in a confined process of its own, so that one that is stuck on a file
// holds up nothing and can be killed. Destroying it kills them all, and waits for none.
// Thread-safe.
class PreflightChecks {
 public:
  // `reply` gets each check's result, on a thread of that check's, unless it has been cancelled.
  PreflightChecks(const preflight::Roots& roots, std::function<void(v1::FactsReply)> reply);
  ~PreflightChecks();

  // It replaces any check of the same job.
  void Start(const v1::FactsRequest& asked);
  void Cancel(const std::string& job_id);

 private:
  struct State;

  v1::CheckRequest base_request_;
  std::shared_ptr<State> state_;  // A process in uninterruptible sleep may outlast this object.
};

// The whole life of a check's process. It returns the exit status.
int ServePreflightCheck();

}  // namespace ballast::agent
