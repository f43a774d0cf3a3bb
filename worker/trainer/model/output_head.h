#pragma once

#include "worker/trainer/model/config.h"
#include "worker/trainer/model/parameters.h"
#include "worker/trainer/model/pass.h"
#include "worker/trainer/parallel/tensor_group.h"

namespace ballast::model {

struct Loss {
  at::Tensor mean;             // fp64 cross-entropy per token; the group's means add up to it.
  at::Tensor hidden_gradient;  // In training: that of `pass.loss_weight * mean`.
};

// The output layer and the loss. It takes a chunk of tokens forward and backward before the next,
// so the logits of a whole micro-batch never exist. Each rank of the group has its own share of the
// vocabulary, and they exchange one number for each token.
class OutputHead {
 public:
  OutputHead(const ParameterStore& store, const ModelConfig& config, parallel::TensorGroup group);

  // Of this rank's share of the vocabulary.
  at::Tensor Logits(const at::Tensor& hidden) const;

  // In training, this also adds the output layer's gradient.
  Loss Score(const at::Tensor& own_rows, const at::Tensor& labels, const Pass& pass) const;

 private:
  // By row: `LogSumExp` over the other ranks' logits. Undefined if there are none.
  at::Tensor Elsewhere(const at::Tensor& logits) const;

  parallel::TensorGroup group_;
  Scales scales_;
  int64_t first_id_;
  int64_t chunk_rows_;
  bool embedding_follows_;  // On this rank, and adds to the same gradient.
  Parameter weight_;
};

}  // namespace ballast::model
