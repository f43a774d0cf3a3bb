#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/coordinator.pb.h"
#include "ballast/v1/settings.pb.h"
#include "common/service/credentials.h"

namespace ballast::server {

// Runs the coordinator. `while_serving` is called once both ports listen, and the coordinator stops
// when it returns.
absl::Status ServeCoordinator(const v1::CoordinatorSettings& settings,
                              const Credentials& credentials, const std::string& release,
                              const std::function<void(const v1::Listening&)>& while_serving);

}  // namespace ballast::server
