#include "worker/trainer/kernels/rotary.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>

#include "worker/trainer/kernels/cpu/rows.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::kernels {

RotaryTable MakeRotaryTable(int64_t positions, int64_t head_size, double base) {
  // In fp32, as Megatron and transformers make them: their models have learnt this rounding.
  const at::Tensor frequencies =
      at::pow(base, at::arange(0, head_size, 2, at::kFloat) / head_size).reciprocal();
  const at::Tensor angles = at::arange(positions, at::kFloat).outer(frequencies);
  return {angles.cos(), angles.sin()};
}

at::Tensor Rotate(const RotaryTable& table, const at::Tensor& input, Turn turn) {
  const int64_t sequence = input.size(1);
  const float direction = turn == Turn::kForward ? 1 : -1;
  TORCH_CHECK(sequence <= table.cosines.size(0), "The rotary table is shorter than the sequence");
  if (!UseTunedForm(input)) {
    const at::Tensor cosine = table.cosines.narrow(0, 0, sequence).unsqueeze(1);
    const at::Tensor sine = table.sines.narrow(0, 0, sequence).unsqueeze(1) * direction;
    const auto halves = input.to(at::kFloat).chunk(2, 3);
    return at::cat({halves[0] * cosine - halves[1] * sine, halves[1] * cosine + halves[0] * sine},
                   3)
        .type_as(input);
  }
  const int64_t heads = input.size(2);
  const int64_t half = input.size(3) / 2;
  at::Tensor output = Empty(input.sizes(), input.options());
  const cpu::Array x = ArrayOf(input);
  const cpu::Array y = ArrayOf(output);
  const cpu::Array cosines = ArrayOf(table.cosines);
  const cpu::Array sines = ArrayOf(table.sines);
  ForEachRow(input.size(0) * sequence, heads * 2 * half, [&](int64_t token) {
    const int64_t angles = (token % sequence) * half;
    for (int64_t head = token * heads; head < (token + 1) * heads; ++head) {
      cpu::Rotate(x + head * 2 * half, cosines + angles, sines + angles, direction,
                  y + head * 2 * half, half);
    }
  });
  return output;
}

}  // namespace ballast::kernels
