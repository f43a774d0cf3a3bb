#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/coordinator.pb.h"
#include "ballast/v1/settings.pb.h"
#include "common/service/credentials.h"
#include "preflight/roots.h"

namespace ballast::agent {

// Runs a worker. `while_serving` is called once its HTTP port listens, whether or not the
// coordinator is there yet, and the worker stops when it returns.
absl::Status ServeWorker(const v1::WorkerSettings& settings, const Credentials& credentials,
                         const preflight::Roots& roots, const std::string& release,
                         const std::function<void(const v1::Listening&)>& while_serving);

}  // namespace ballast::agent
