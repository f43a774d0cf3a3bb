#pragma once

#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

struct Loss {
  at::Tensor mean;             // fp64 cross-entropy per token; the group's means add up to it.
  at::Tensor hidden_gradient;  // In training: that of `context.loss_weight * mean`.
};

// The output layer and the loss. It takes a chunk of tokens forward and backward before the next,
// so the logits of a whole micro-batch never exist. Each rank of the group has its own share of the
// vocabulary, and they exchange one number for each token.
class OutputHead {
 public:
  OutputHead(const params::ParameterStore& store, const ModelConfig& config,
             distributed::TensorParallelGroup group);

  // Of this rank's share of the vocabulary.
  at::Tensor Logits(const at::Tensor& hidden) const;

  // In training, this also adds the output layer's gradient.
  Loss Score(const at::Tensor& own_rows, const at::Tensor& labels,
             const ForwardContext& context) const;

 private:
  // By row: `LogSumExp` over the other ranks' logits. Undefined if there are none.
  at::Tensor OtherRanksLogSumExp(const at::Tensor& logits) const;

  distributed::TensorParallelGroup group_;
  Scales scales_;
  int64_t first_id_;
  int64_t chunk_rows_;
  bool embedding_follows_;  // On this rank, and adds to the same gradient.
  params::Parameter weight_;
};

}  // namespace ballast::model
