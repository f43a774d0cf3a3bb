#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/attention.h"

namespace ballast::kernels {

// Causal attention: dropout(softmax(cap(scale * Q K^T) + mask, sink)) V. Each head has its own
// dropout mask, with a row for each token. As in FlashAttention, no back end keeps all scores of a
// long sequence in memory.
//
// The CUDA back end's dropout masks are libtorch's. They depend only on `options.dropout` and the
// shapes, but differ from those of the other two back ends.
Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options);

// `forward` is what `Attention` returned for the same inputs, options and back end.
AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& forward, const at::Tensor& output_gradient);

}  // namespace ballast::kernels
