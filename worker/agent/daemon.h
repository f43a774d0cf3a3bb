#pragma once

#include <functional>

#include "absl/status/status.h"
#include "ballast/v1/coordinator.pb.h"
#include "ballast/v1/settings.pb.h"

namespace ballast::agent {

// Runs a worker. `while_serving` is called once its HTTP port listens, whether or not the
// coordinator is there yet, and the worker stops when it returns.
absl::Status ServeWorker(const v1::WorkerSettings& settings,
                         const std::function<void(const v1::Listening&)>& while_serving);

}  // namespace ballast::agent
