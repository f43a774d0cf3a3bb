#include <ATen/ops/empty.h>

#include <algorithm>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"

namespace ballast::kernels::cpu {

at::Tensor TopK(const at::Tensor& scores, int64_t k) {
  const int64_t width = scores.size(1);
  at::Tensor columns = at::empty({scores.size(0), k}, at::kLong);
  const auto* const all_scores = static_cast<const float*>(ArrayOf(scores).data);
  auto* const all_columns = columns.data_ptr<int64_t>();
  ForEachRow(scores.size(0), width, [&](int64_t row) {
    const float* const score = all_scores + row * width;
    int64_t* const best = all_columns + row * k;
    // This is an insertion sort that keeps only the first k.
    for (int64_t column = 0; column < width; ++column) {
      int64_t place = std::min(column, k);
      for (; place > 0 && score[column] > score[best[place - 1]]; --place) {
        if (place < k) best[place] = best[place - 1];
      }
      if (place < k) best[place] = column;
    }
  });
  return columns;
}

}  // namespace ballast::kernels::cpu
