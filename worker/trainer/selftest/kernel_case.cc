#include "worker/trainer/selftest/kernel_case.h"

#include <ATen/TensorOperators.h>

#include <limits>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/selftest/test_values.h"

namespace ballast::selftest {
namespace {

double ErrorOf(const KernelResult& actual, const at::Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.value.sizes() != expected.sizes() ||
      actual.value.scalar_type() != expected.scalar_type())
    return kInfinity;
  if (expected.numel() == 0) return 0;
  const at::Tensor difference = Magnitude(actual.value.cpu().to(at::kDouble) - expected);
  const at::Tensor size = Magnitude(expected);
  const at::Tensor bound =
      (actual.magnitude.defined() ? actual.magnitude : size) * actual.tolerance +
      size * (2 * UnitRoundoff(expected.scalar_type()));
  return (difference / bound)
      .masked_fill(difference == 0, 0)
      .nan_to_num(kInfinity, kInfinity)
      .max()
      .item<double>();
}

}  // namespace

at::Tensor Trial::On(const at::Tensor& values) const {
  return values.defined()
             ? values.to(values.options().device(device), /*non_blocking=*/false, /*copy=*/true)
             : values;
}

std::string Trial::Text() const {
  return (type == at::kFloat ? "fp32" : "bf16") + (" at width " + std::to_string(width));
}

std::vector<Trial> TrialsOn(at::Device device) {
  std::vector<Trial> trials;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t width : {1, 7, 31, 32, 33, 128, 515})
      trials.push_back({width, type, device});
  }
  return trials;
}

KernelResults ReferenceResults(const KernelCase& kernel_case, Trial trial) {
  const kernels::ScopedReferenceBackend reference;
  trial.device = at::kCPU;
  return kernel_case.run(trial);
}

Disagreement Compare(const KernelResults& actual, const KernelResults& expected) {
  Disagreement worst;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const double error = ErrorOf(actual.at(i), expected[i].value); error > worst.error)
      worst = {error, i};
  }
  return worst;
}

}  // namespace ballast::selftest
