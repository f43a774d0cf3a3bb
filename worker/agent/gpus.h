#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "ballast/v1/settings.pb.h"
#include "ballast/v1/trainer.pb.h"

// Which GPUs a machine has, and whether a worker offers them.
namespace ballast::agent {

// Starts a trainer and asks it. One that fails, or is silent for `patience`, has none, and
// `why_none` says so. A driver's first start on a machine of many GPUs can take tens of seconds.
v1::Gpus AskForGpus(const std::vector<std::string>& trainer_command,
                    absl::Duration patience = absl::Seconds(60));

// The one with the least memory among the first `count`, which are those that get ranks.
const v1::Gpus::Gpu& SmallestGpu(const v1::Gpus& gpus, int count);

struct Slots {
  int count = 1;
  std::optional<v1::Gpus::Gpu> smallest_gpu;  // Unset for a CPU worker.
  std::string why_no_gpus;                    // If the machine's are passed over unasked.
};

// Follows --device and --slots. Asking takes time, so without --device it is done only if the
// machine `has_driver`. Returns InvalidArgument if `--device cuda` cannot be met.
absl::StatusOr<Slots> ChooseSlots(const v1::WorkerSettings& settings, bool has_driver,
                                  const std::function<v1::Gpus()>& ask);

}  // namespace ballast::agent
