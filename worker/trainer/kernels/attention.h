#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/attention.h"

namespace ballast::kernels {

// Causal attention: dropout(softmax(scale * Q K^T + mask)) V, as [batch, sequence, query heads,
// value head_dim]. Each head has its own dropout mask, with a row for each token. As in
// FlashAttention, no back end keeps all scores of a long sequence in memory.
at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options);

// Recomputes the scores, so the forward pass needs to save nothing but its inputs.
QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient);

}  // namespace ballast::kernels
