#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/random.h"

namespace ballast::kernels {

// Each is [batch, sequence, heads, head_dim]. Key and value may have fewer heads than the query;
// adjacent query heads then share one. The value's heads may have another size.
struct QueryKeyValue {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

struct AttentionOptions {
  Dropout dropout;
  double gain = 1;  // On the scores, beside the root of the head size.
  // int64 [batch * sequence]: the first position that each query sees, which never falls within a
  // sample. Undefined is 0.
  at::Tensor first_key;
};

// Causal attention, with the query's heads. A dropout row is a token, and each head has its own
// key. The tuned form holds the scores of a few queries at a time.
at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options);

// Computes the scores again, so the forward pass keeps nothing but its inputs.
QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient);

}  // namespace ballast::kernels
