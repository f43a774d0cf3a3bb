#include "worker/trainer/kernels/top_k.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "worker/trainer/kernels/backend.h"

namespace ballast::kernels {

at::Tensor TopK(const at::Tensor& scores, int64_t k) {
  if (!UsesCpuBackend(scores)) {
    return scores.argsort(/*stable=*/true, 1, /*descending=*/true).narrow(1, 0, k).contiguous();
  }
  const int64_t width = scores.size(1);
  at::Tensor columns = at::empty({scores.size(0), k}, at::kLong);
  const auto* const all_scores = static_cast<const float*>(ArrayOf(scores).data);
  auto* const all_columns = columns.data_ptr<int64_t>();
  ForEachRow(scores.size(0), width, [&](int64_t row) {
    const float* const score = all_scores + row * width;
    int64_t* const best = all_columns + row * k;
    // An insertion sort that keeps only the first k.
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

}  // namespace ballast::kernels
