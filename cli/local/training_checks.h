#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::cli {

// The second half of `ballast selftest`. It trains a small MoE model on `device` through a private
// coordinator and worker, and reports two checks: that its losses are those of the reference back
// end on the CPU, and that a job which is stopped and resumed from its checkpoint carries on the
// same.
absl::Status CheckTraining(const std::string& device,
                           const std::function<void(const v1::Check&)>& on_check);

}  // namespace ballast::cli
