#include "worker/trainer/kernels/top_k.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(TopKTest, BackendsBreakTiesAlike) {
  ExpectBackendsAgree([](int64_t width, at::ScalarType /*type*/) {
    const at::Tensor tied_scores = TestIndices(1, {40, width}, 4).to(at::kFloat);
    return KernelResults{{TopK(tied_scores, std::min<int64_t>(width, 5)), at::zeros({})}};
  });
}

}  // namespace
}  // namespace ballast::kernels
