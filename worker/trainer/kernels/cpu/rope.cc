#include <ATen/ops/empty.h>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels::cpu {

at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, float direction,
                        const at::Tensor& positions) {
  const int64_t sequence = input.size(1);
  const int64_t half = input.size(3) / 2;

  const int64_t heads = input.size(2);
  at::Tensor output = at::empty(input.sizes(), input.options());
  const Array x = ArrayOf(input);
  const Array y = ArrayOf(output);
  const Array cosines = ArrayOf(table.cosines);
  const Array sines = ArrayOf(table.sines);
  const int64_t* const given = positions.defined() ? positions.const_data_ptr<int64_t>() : nullptr;
  ForEachRow(input.size(0) * sequence, heads * 2 * half, [&](int64_t token) {
    const int64_t angles = (given != nullptr ? given[token] : token % sequence) * half;
    for (int64_t head = token * heads; head < (token + 1) * heads; ++head) {
      simd::RotateHalves(x + head * 2 * half, cosines + angles, sines + angles, direction,
                         y + head * 2 * half, half);
    }
  });
  return output;
}

}  // namespace ballast::kernels::cpu
