#include "worker/trainer/kernels/combine.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(CombineTest, BackendsAgree) {
  ExpectBackendsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor rows = TestValues(1, {160, width}, type);
    const at::Tensor row_of =
        TestValues(2, {160}).argsort(/*stable=*/true, 0, /*descending=*/false).view({40, 4});
    const at::Tensor weights = TestValues(3, {40, 4}).abs();
    const at::Tensor gradient = TestValues(4, {40, width}, type);
    const CombineGradients gradients = CombineBackward(rows, row_of, weights, gradient);
    const at::Tensor chosen = Magnitude(rows).index({row_of});  // [tokens, top_k, width]
    // A row's gradient is a single term, in which nothing cancels.
    return KernelResults{{Combine(rows, row_of, weights), (chosen * weights.unsqueeze(2)).sum(1)},
                         {Combine(rows, row_of, {}), chosen.sum(1)},
                         {gradients.rows, at::zeros({})},
                         {gradients.weights, (chosen * Magnitude(gradient).unsqueeze(1)).sum(2)}};
  });
}

}  // namespace
}  // namespace ballast::kernels
