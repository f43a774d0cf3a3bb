#pragma once

namespace ballast {

// The values of `device`, in a job, a worker and an assignment.
inline constexpr const char* kCpuDevice = "cpu";
inline constexpr const char* kCudaDevice = "cuda";

}  // namespace ballast
