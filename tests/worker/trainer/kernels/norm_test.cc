#include "worker/trainer/kernels/norm.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(NormTest, BackendsAgree) {
  for (const layout::NormKind kind : {layout::NormKind::kLayerNorm, layout::NormKind::kRmsNorm}) {
    ExpectBackendsAgree([kind](int64_t width, at::ScalarType type) {
      const NormSpec spec{kind, 1e-2};
      const bool centered = spec.centered();
      const at::Tensor x = TestValues(1, {50, 3, width}, type) + 1;
      const at::Tensor weight = TestValues(2, {width}, type);
      const at::Tensor bias = centered ? TestValues(3, {width}, type) : at::Tensor();
      const at::Tensor gradient = TestValues(4, x.sizes(), type);
      const at::Tensor sums = at::ones({2, width});
      const at::Tensor output = Normalize(spec, x, weight, bias);
      const at::Tensor input_gradient =
          NormalizeBackward(spec, x, weight, gradient, sums[0], centered ? sums[1] : at::Tensor());

      const auto shift = [centered](const at::Tensor& rows) {
        return rows.to(at::kDouble).mean(2, true) * (centered ? 1 : 0);
      };
      const at::Tensor factor = ((x - shift(x)).square().mean(2, true) + spec.epsilon).rsqrt();
      const at::Tensor unit = (Magnitude(x) + shift(Magnitude(x))) * factor;
      const at::Tensor scaled = unit * Magnitude(weight);
      const at::Tensor weighted = Magnitude(gradient) * Magnitude(weight);
      return KernelResults{
          {output, centered ? scaled + Magnitude(bias) : scaled},
          {input_gradient,
           (weighted + unit * (weighted * unit).mean(2, true) + shift(weighted)) * factor},
          {sums[0], 1 + (Magnitude(gradient) * unit).sum({0, 1})},
          {sums[1], 1 + Magnitude(gradient).sum({0, 1})}};
    });
  }
}

}  // namespace
}  // namespace ballast::kernels
