#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/random.h"

namespace ballast::kernels {

// Each is [batch, sequence, heads, head_size]. Key and value may have fewer heads than the query;
// adjacent query heads then share one.
struct QueryKeyValue {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

// Causal attention, shaped like the query. A dropout row is a token, and each head has its own key.
// The tuned form holds the scores of a few queries at a time.
at::Tensor Attend(const QueryKeyValue& inputs, const Dropout& dropout);

// Computes the scores again, so the forward pass keeps nothing but its inputs.
QueryKeyValue AttendBackward(const QueryKeyValue& inputs, const Dropout& dropout,
                             const at::Tensor& output_gradient);

}  // namespace ballast::kernels
