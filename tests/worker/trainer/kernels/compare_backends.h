#pragma once

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "tests/support/engine/kernel_checks.h"
#include "worker/trainer/kernels/backend.h"

namespace ballast::kernels {

// One output of an operation. `magnitude` is what its formula gives if every term is replaced by
// its absolute value, so that nothing cancels. Rounding errors are proportional to that.
struct KernelResult {
  at::Tensor value;
  at::Tensor magnitude;
};
using KernelResults = std::vector<KernelResult>;

// Two back ends may differ by 32 fp32 roundings of the magnitude.
inline constexpr double kBackendTolerance = 0x1p-19;

// Each side also rounds its result once to the output's type.
inline void ExpectResultsAgree(const KernelResults& actual, const KernelResults& expected,
                               double tolerance = kBackendTolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "result " << i);
    const auto& [value, magnitude] = expected[i];
    EXPECT_EQ(actual[i].value.scalar_type(), value.scalar_type());
    ExpectWithin(
        actual[i].value, value,
        magnitude * tolerance + Magnitude(value) * (2 * UnitRoundoff(value.scalar_type())));
  }
}

template <typename Body>
auto OnReferenceBackend(const Body& body) {
  const ScopedReferenceBackend reference;
  return body();
}

// Compares the CPU back end with the reference on every vector target, in both types, and at widths
// around those of the vectors.
inline void ExpectBackendsAgree(
    const std::function<KernelResults(int64_t width, at::ScalarType type)>& run,
    double tolerance = kBackendTolerance) {
  at::set_num_threads(3);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t width : {1, 7, 31, 32, 33, 515}) {
      SCOPED_TRACE(testing::Message() << type << ", width " << width);
      const KernelResults expected = OnReferenceBackend([&] { return run(width, type); });
      ForEachVectorTarget([&] { ExpectResultsAgree(run(width, type), expected, tolerance); });
    }
  }
}

}  // namespace ballast::kernels
