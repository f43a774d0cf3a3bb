#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "worker/trainer/kernels/args/dropout.h"

namespace ballast::kernels {

// Each tensor is [batch, sequence, heads, head_dim]. Key and value may have fewer heads than the
// query (grouped-query attention); adjacent query heads then share one. The value's heads may have
// another size. If the query has the shorter sequence, its positions are the last of the keys'.
struct QueryKeyValue {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

// The documents of a micro-batch, each of which attends only to itself. If the tensors are
// undefined, each sample is one document.
struct Documents {
  // int64 [batch * sequence]: the position in its sample at which each token's document starts.
  at::Tensor first_key;
  // int32 [documents + 1]: each document's first token, counted through the whole micro-batch, and
  // then the number of tokens. FlashAttention calls this `cu_seqlens`.
  at::Tensor starts;
  int64_t longest = 0;
  // Dropout numbers each document's keys from 0, so that its place in the row changes no mask.
  bool restarts_dropout = false;

  // Those of the first tokens of one sample, which are numbered through the whole micro-batch.
  Documents OfPrefix(layout::Range tokens) const;
};

// `first_key` is [batch, sequence], on the host.
Documents DocumentsOf(const at::Tensor& first_key, at::Device device);

struct AttentionOptions {
  Dropout dropout;
  double scale_factor = 1;  // The softmax scale is this over sqrt(head_dim).
  Documents documents;
  int64_t window = 0;  // The keys that a query sees, its own included. 0 is all the earlier ones.
  double score_cap =
      0;  // Soft-capping makes the scaled scores cap * tanh(x / cap). 0 turns it off.
  // fp32 [heads], or undefined: one more logit in each head's softmax, which has no value vector.
  at::Tensor sinks;

  // The first key that the window leaves to the query at a position.
  int64_t WindowStart(int64_t position) const {
    return window > 0 ? std::max<int64_t>(0, position + 1 - window) : 0;
  }
};

struct AttentionGradients {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor sinks;  // With sinks, each query's term: fp32 [batch, sequence, heads].
};

// The result of attention's forward pass, and what its backward pass needs beside the inputs.
struct Attended {
  at::Tensor output;  // [batch, sequence, query heads, value head_dim]
  // Only the back end that made these can read them. On a GPU the first is each query's
  // log-sum-exp.
  std::vector<at::Tensor> saved;
};

struct AttentionSizes {
  explicit AttentionSizes(const QueryKeyValue& inputs, double scale_factor = 1)
      : batch(inputs.query.size(0)),
        sequence(inputs.key.size(1)),
        first_query(sequence - inputs.query.size(1)),
        heads(inputs.query.size(2)),
        key_heads(inputs.key.size(2)),
        head_dim(inputs.query.size(3)),
        group(heads / key_heads),
        scale(static_cast<float>(scale_factor) / std::sqrt(static_cast<float>(head_dim))) {}

  int64_t queries() const { return sequence - first_query; }

  int64_t batch, sequence;
  int64_t first_query;  // Its position among the keys.
  int64_t heads, key_heads, head_dim;
  int64_t group;  // The number of query heads that share a key head.
  float scale;    // The softmax scale.
};

// Allocates the [batch, sequence, heads, value head_dim] output of attention.
at::Tensor EmptyAttentionOutput(const QueryKeyValue& inputs);

// Allocates `AttentionGradients::sinks`, which is undefined without sinks.
at::Tensor EmptySinkGradients(const QueryKeyValue& inputs, const AttentionOptions& options);

// Returns a boolean [batch or 1, 1, queries.size(), queries.end] mask, which is true where a query
// must not attend to a key. `queries` are positions among the keys.
at::Tensor AttentionMask(const QueryKeyValue& inputs, const AttentionOptions& options,
                         layout::Range queries);

}  // namespace ballast::kernels
