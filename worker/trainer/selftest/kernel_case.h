#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ballast::selftest {

// Two back ends may differ by 32 fp32 roundings of a result's magnitude.
inline constexpr double kBackendTolerance = 0x1p-19;

// One output of an operation. `magnitude` is what its formula gives if every term is replaced by
// its absolute value, so that nothing cancels. Rounding errors are proportional to that.
struct KernelResult {
  at::Tensor value;
  at::Tensor magnitude;  // It is on the host. If it is undefined, nothing cancels.
  double tolerance = kBackendTolerance;
};
using KernelResults = std::vector<KernelResult>;

// One run of a case.
struct Trial {
  int64_t width = 0;
  at::ScalarType type = at::kFloat;
  at::Device device = at::kCPU;

  // Returns a copy on the device, or an undefined tensor for one.
  at::Tensor On(const at::Tensor& values) const;
  std::string Text() const;
};

// Both types, at widths around those of the CPU's vectors and a GPU's packs and warps.
std::vector<Trial> TrialsOn(at::Device device);

// Calls some operations of kernels/ on inputs that depend on the trial's width and type alone.
struct KernelCase {
  std::string_view name;
  KernelResults (*run)(const Trial& trial);
};

// Runs the trial on the CPU's reference back end.
KernelResults ReferenceResults(const KernelCase& kernel_case, Trial trial);

// The largest difference between two runs, as a multiple of what rounding explains, which includes
// one rounding of each side to its type. It is infinite for a NaN, or for another shape or type.
struct Disagreement {
  double error = 0;
  size_t result = 0;  // The index of the result in which it lies.
};
Disagreement Compare(const KernelResults& actual, const KernelResults& expected);

}  // namespace ballast::selftest
