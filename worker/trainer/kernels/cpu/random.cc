#include <ATen/ops/empty.h>

#include "layout/random_key.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"

namespace ballast::kernels::cpu {

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual) {
  const int64_t width = input.size(1);
  at::Tensor output = at::empty(input.sizes(), input.options());
  const Array x = ArrayOf(input);
  const Array added = ArrayOf(residual);
  const Array y = ArrayOf(output);
  ForEachRow(input.size(0), width, [&](int64_t row) {
    simd::DropoutAdd(x + row * width, added + row * width, dropout.Row(row), y + row * width,
                     width);
  });
  return output;
}

void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                double deviation, const at::Tensor& output) {
  const Array values = ArrayOf(output);
  ParallelRanges(output.numel(), 1, [&](int64_t begin, int64_t end) {
    simd::FillNormal(radius_key, angle_key, first + begin, static_cast<float>(deviation),
                     values + begin, end - begin);
  });
}

}  // namespace ballast::kernels::cpu
