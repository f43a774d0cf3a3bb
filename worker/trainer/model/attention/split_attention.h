#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/context_split.h"
#include "worker/trainer/distributed/context_parallel_group.h"
#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// One pass of attention under context parallelism, as `layout::ContextSplit` shares it out. Its
// inputs and results are this rank's shard of the tokens, [1, tokens / cp, heads / tp, head_dim].
// The options are those of the whole micro-batch.
class SplitAttention {
 public:
  // Runs the forward pass, and keeps what the backward pass needs.
  SplitAttention(const kernels::QueryKeyValue& inputs, const kernels::AttentionOptions& options,
                 const ForwardContext& context, at::Tensor& output);

  // The sinks' gradient has terms only for this rank's own queries and heads.
  kernels::AttentionGradients Backward(const at::Tensor& output_gradient) const;

 private:
  // One call of the kernel.
  struct Part {
    int64_t samples = 0;
    layout::Range queries;  // Both are rows of this rank's shares.
    layout::Range keys;
    kernels::AttentionOptions options;
    kernels::Attended forward;

    at::Tensor View(const at::Tensor& share, layout::Range rows) const;
    kernels::QueryKeyValue View(const kernels::QueryKeyValue& shares) const;
  };

  std::vector<Part> PartsOf(kernels::AttentionOptions options, int64_t samples) const;
  // Returns `saved_`, with the keys and values as shares.
  kernels::QueryKeyValue Shares() const;
  // Takes a result of each part back to the ranks' shards. `like` is the share that they make up.
  at::Tensor ToShards(std::vector<at::Tensor> results, const at::Tensor& like,
                      const std::vector<layout::AttentionShare>& shares) const;

  distributed::ContextParallelGroup group_;
  layout::ContextSplit split_;
  int64_t rows_;  // Those of a shard.
  std::vector<layout::AttentionShare> queries_;
  std::vector<layout::AttentionShare> keys_;
  std::vector<Part> parts_;
  // The query is this rank's share. The key and the value are too, unless the split repeats them,
  // in which case they are its shard.
  kernels::QueryKeyValue saved_;
};

}  // namespace ballast::model
