#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// Returns each row's loss in fp32, and replaces `logits` [rows, vocabulary] by the gradient of
// `gradient_scale` times their sum. `labels` are int64.
at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale);

}  // namespace ballast::kernels
