#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/lora.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

struct LmLoss {
  // An fp64 scalar. Its sum over the tensor- and context-parallel ranks is the mean cross-entropy
  // of all tokens, in which those that the loss mask leaves out count as 0.
  at::Tensor mean;
  // In training, the gradient of `context.loss_weight` times the mean over the tokens that the mask
  // keeps, as in Megatron: [local_tokens, hidden].
  at::Tensor hidden_gradient;
};

// Megatron's `output_layer` fused with its `vocab_parallel_cross_entropy`:
//
//   logits = hidden W^T * scales.logits, and with soft-capping cap * tanh(logits / cap)
//   loss   = logsumexp(logits) - logits[label]
//
// It runs forward and backward on one chunk of tokens at a time, so the logits of a whole
// micro-batch never exist. Each tensor-parallel rank has a shard of the vocabulary, and the ranks
// all-gather one log-sum-exp for each token.
class OutputHead {
 public:
  OutputHead(const params::ParameterStore& store, const ModelConfig& config,
             distributed::TensorParallelGroup group);

  // Every call below needs the weights in use, even on a rank with no rows.
  [[nodiscard]] params::WeightsInUse UseWeights() const {
    return params::WeightsInUse({&weight_, &adapter_.a(), &adapter_.b()});
  }

  // [rows, hidden] -> [rows, vocabulary / tp]. It records no gradient.
  at::Tensor Logits(const at::Tensor& hidden) const;

  // Computes the language-model loss of `local_hidden`, [local_tokens, hidden], against `labels`,
  // [samples, sequence]. In training it also accumulates the gradient of W.
  LmLoss ComputeLoss(const at::Tensor& local_hidden, const at::Tensor& labels,
                     const ForwardContext& context) const;

  // The steps of a loss on chosen rows, in their order. The first returns all tokens' hidden
  // states, [tokens, hidden]. The last takes their gradient, and returns this rank's part.
  at::Tensor Begin(const at::Tensor& local_hidden) const;
  struct Gradient {
    double weight = 1;       // The factor on every row's loss.
    at::Tensor row_weights;  // [rows]: further factors, or undefined.
    at::Tensor hidden;       // [rows, hidden]: it is filled in.
  };
  // Returns each row's cross-entropy in fp32, or 0 where another tensor-parallel rank has the
  // label. With a `gradient` it also adds to those of the weights.
  at::Tensor CrossEntropy(const at::Tensor& rows, const at::Tensor& labels,
                          const Gradient* gradient = nullptr) const;
  at::Tensor Finish(const at::Tensor& hidden_gradient) const;

  // Call it in training, after a micro-batch's last loss.
  void GradientsDone() const;

  const distributed::TensorParallelGroup& group() const { return group_; }

 private:
  // [rows]: the log-sum-exp over the other ranks' logits. It is undefined if tp is 1.
  at::Tensor OtherRanksLogSumExp(const at::Tensor& logits) const;

  distributed::TensorParallelGroup group_;
  Scales scales_;
  int64_t vocabulary_start_;
  int64_t chunk_rows_;
  // A tied embedding on this rank adds to W's gradient later, and is the one to report it done.
  bool shares_gradient_with_embedding_;
  params::Parameter weight_;  // [vocabulary / tp, hidden]
  LoraAdapter adapter_;
};

}  // namespace ballast::model
