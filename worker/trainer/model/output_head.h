#pragma once

#include "worker/trainer/model/config.h"
#include "worker/trainer/model/parameters.h"
#include "worker/trainer/model/pass.h"

namespace ballast::model {

struct Loss {
  double mean = 0;             // Cross-entropy per token.
  at::Tensor hidden_gradient;  // In training: that of `pass.loss_weight * mean`.
};

// The output layer and the loss. It takes a chunk of tokens forward and backward before the next,
// so the logits of a whole micro-batch never exist.
class OutputHead {
 public:
  OutputHead(const ParameterStore& store, const ModelConfig& config);

  at::Tensor Logits(const at::Tensor& hidden) const;

  // In training, this also adds the output layer's gradient.
  Loss Score(const at::Tensor& hidden, const at::Tensor& labels, const Pass& pass) const;

 private:
  bool tied_;
  Parameter weight_;
};

}  // namespace ballast::model
