#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "ballast/v1/plan.pb.h"
#include "ballast/v1/trainer.pb.h"

namespace ballast::cli {

// Where `ballast run` trains a job.
struct LocalDevice {
  int64_t gpu_bytes = 0;  // Of the smallest GPU that gets a rank; 0 on the CPU.
  // An error if `device: cuda` cannot be met, or a note if the machine's GPUs are passed over.
  std::optional<v1::Diagnostic> diagnostic;
};

// `device` is the job's own, or empty. Asking takes time, so for a job that names none it is done
// only if the machine `has_driver`. Whether a `cuda` job fits in `gpu_bytes` is left to the caller.
LocalDevice ChooseLocalDevice(std::string_view device, const v1::Plan& plan, bool has_driver,
                              const std::function<v1::Gpus()>& ask);

}  // namespace ballast::cli
