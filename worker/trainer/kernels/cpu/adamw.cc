#include <algorithm>

#include "layout/range.h"
#include "layout/state_layout.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/adamw.h"

namespace ballast::kernels::cpu {

void AdamW(const AdamWTensors& tensors, const AdamWConstants& constants) {
  using layout::kBlockElements;
  const AdamWArrays arrays = ArraysOf(tensors);
  const int64_t count = tensors.weights.weight.numel();
  ParallelRanges(layout::CeilDiv(count, kBlockElements), kBlockElements,
                 [&](int64_t begin, int64_t end) {
                   simd::AdamW(arrays, constants, begin * kBlockElements,
                               std::min(end * kBlockElements, count));
                 });
}

}  // namespace ballast::kernels::cpu
