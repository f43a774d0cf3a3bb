#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {

at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, float direction,
                        const at::Tensor& positions) {
  const int64_t sequence = input.size(1);
  const int64_t half = input.size(3) / 2;
  const auto by_token = [&](const at::Tensor& all) {
    return (positions.defined() ? all.index_select(0, positions) : all.narrow(0, 0, sequence))
        .view({-1, sequence, 1, half});
  };
  const at::Tensor cosine = by_token(table.cosines);
  const at::Tensor sine = by_token(table.sines) * direction;
  const auto halves = input.to(at::kFloat).chunk(2, 3);
  return at::cat({halves[0] * cosine - halves[1] * sine, halves[1] * cosine + halves[0] * sine}, 3)
      .type_as(input);
}

}  // namespace ballast::kernels::reference
