#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <cstdint>

#include "layout/range.h"
#include "worker/trainer/kernels/args/dropout.h"

namespace ballast::kernels {

// Each tensor is [batch, sequence, heads, head_dim]. Key and value may have fewer heads than the
// query (grouped-query attention); adjacent query heads then share one. The value's heads may have
// another size.
struct QueryKeyValue {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

struct AttentionOptions {
  Dropout dropout;
  double scale_factor = 1;  // The softmax scale is this over sqrt(head_dim).
  // The position of the first key that each query attends to, as int64 [batch * sequence]. It never
  // decreases within a sample. If it is undefined, every query attends from position 0.
  at::Tensor first_key;
};

struct AttentionSizes {
  explicit AttentionSizes(const QueryKeyValue& inputs, double scale_factor = 1)
      : batch(inputs.query.size(0)),
        sequence(inputs.query.size(1)),
        heads(inputs.query.size(2)),
        key_heads(inputs.key.size(2)),
        head_dim(inputs.query.size(3)),
        group(heads / key_heads),
        scale(static_cast<float>(scale_factor) / std::sqrt(static_cast<float>(head_dim))) {}

  int64_t batch, sequence, heads, key_heads, head_dim;
  int64_t group;  // The number of query heads that share a key head.
  float scale;    // The softmax scale.
};

// Allocates the [batch, sequence, heads, value head_dim] output of attention.
at::Tensor EmptyAttentionOutput(const QueryKeyValue& inputs);

// Returns a boolean [batch or 1, 1, queries.size(), queries.end] mask, which is true where a query
// must not attend to a key.
at::Tensor AttentionMask(const QueryKeyValue& inputs, const AttentionOptions& options,
                         layout::Range queries);

}  // namespace ballast::kernels
