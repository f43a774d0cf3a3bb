#pragma once

#include <cmath>
#include <cstdint>

#include "layout/range.h"
#include "worker/trainer/kernels/attention.h"

// The forms of `Attention` and `AttentionBackward`, each in a file of its own.
namespace ballast::kernels::attention {

struct Sizes {
  explicit Sizes(const QueryKeyValue& inputs, double gain = 1)
      : batch(inputs.query.size(0)),
        sequence(inputs.query.size(1)),
        heads(inputs.query.size(2)),
        key_heads(inputs.key.size(2)),
        head_dim(inputs.query.size(3)),
        group(heads / key_heads),
        scale(static_cast<float>(gain) / std::sqrt(static_cast<float>(head_dim))) {}

  int64_t batch, sequence, heads, key_heads, head_dim;
  int64_t group;  // Query heads for each key head.
  float scale;
};

inline Dropout ForHead(Dropout dropout, int64_t head) {
  dropout.key = dropout.key.With(dropout.first_head + head);
  return dropout;
}

at::Tensor PlainOutput(const QueryKeyValue& inputs, const AttentionOptions& options);
QueryKeyValue PlainGradients(const QueryKeyValue& inputs, const AttentionOptions& options,
                             const at::Tensor& output_gradient);

// On the CPU.
at::Tensor TunedOutput(const QueryKeyValue& inputs, const AttentionOptions& options);
QueryKeyValue TunedGradients(const QueryKeyValue& inputs, const AttentionOptions& options,
                             const at::Tensor& output_gradient);

// By libtorch's fused kernels, which know no dropout by logical position. The rate must be 0.
at::Tensor LibraryOutput(const QueryKeyValue& inputs, const AttentionOptions& options);
QueryKeyValue LibraryGradients(const QueryKeyValue& inputs, const AttentionOptions& options,
                               const at::Tensor& output_gradient);

at::Tensor EmptyOutput(const QueryKeyValue& inputs);

// Which keys each of the queries does not see: [batch or 1, 1, queries.size(), queries.end].
at::Tensor HiddenKeys(const QueryKeyValue& inputs, const AttentionOptions& options,
                      layout::Range queries);

}  // namespace ballast::kernels::attention
