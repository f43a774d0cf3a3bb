#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace ballast::kernels {

// Returns the columns of each fp32 row's `k` highest scores, best first, as int64 [rows, k].
// Of equal scores the lower column comes first, which ATen's `topk` does not promise.
at::Tensor TopK(const at::Tensor& scores, int64_t k);

}  // namespace ballast::kernels
