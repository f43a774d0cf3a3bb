#pragma once

#include <functional>

#include "absl/status/status.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::cli {

// Starts a trainer for a task other than a rank, and passes on its reports until it has finished.
// The error is `InvalidArgument` if the trainer said what went wrong, and `Internal` if it died.
absl::Status RunTrainerTask(const v1::TrainerCommand& command,
                            const std::function<void(const v1::TrainerReport&)>& on_report);

}  // namespace ballast::cli
