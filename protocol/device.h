#pragma once

namespace ballast {

// The values of the `device` field of a job, a worker and an assignment.
inline constexpr const char* kCpuDevice = "cpu";
inline constexpr const char* kCudaDevice = "cuda";

}  // namespace ballast
