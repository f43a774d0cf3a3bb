#include "worker/trainer/kernels/activation.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(ActivationTest, BackendsAgree) {
  using layout::Activation;
  for (const Activation kind : {Activation::kGelu, Activation::kGeluTanh, Activation::kSwiglu}) {
    ExpectBackendsAgree([kind](int64_t width, at::ScalarType type) {
      const at::Tensor moderate =
          TestValues(1, {67, width * layout::InputsPerOutput(kind)}, type) * 3;
      const at::Tensor gradient = TestValues(2, {67, width}, type);
      KernelResults results;
      for (const at::Tensor& x : {moderate, moderate * 500}) {
        // The output is x gate(x), and its slope is gate(x) + x gate'(x), whose second term
        // vanishes for large x.
        at::Tensor forward = Magnitude(x.narrow(1, 0, width));
        at::Tensor backward = Magnitude(gradient) * (1 + forward.clamp_max(8));
        if (kind == Activation::kSwiglu) {
          const at::Tensor values = Magnitude(x.narrow(1, width, width));
          backward = at::cat({backward * values, Magnitude(gradient) * forward}, 1);
          forward = forward * values;
        }
        results.push_back({Activate(kind, x), forward});
        results.push_back({ActivateBackward(kind, x, gradient), backward});
      }
      results.push_back({Activate(kind, moderate.narrow(0, 0, 0)), at::zeros({})});
      return results;
    });
  }
}

}  // namespace
}  // namespace ballast::kernels
