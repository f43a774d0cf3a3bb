#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/model/layers/embedding.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/model/layers/norm.h"
#include "worker/trainer/model/output_head.h"
#include "worker/trainer/model/transformer_layer.h"

namespace ballast::model {

// One depth of multi-token prediction, as in Megatron's MultiTokenPredictionLayer. At depth k,
//
//   h[k][i] = norm(layer(projection([norm(embedding(token[i + k])); norm(h[k - 1][i])])))
//
// and the model's own output layer predicts token[i + k + 1] from it. h[0] is the final norm's
// output. A shift never crosses the end of a sample.
class PredictionModule {
 public:
  // Hidden states, [local_tokens, hidden], and the gradient that their own loss gives them.
  struct Predicted {
    at::Tensor hidden;
    at::Tensor gradient;
  };

  // `index` is its number as a layer, and `layer` is that one.
  PredictionModule(const params::ParameterStore& store, const ModelConfig& config, int index,
                   const TransformerLayer& layer, const OutputHead& head,
                   distributed::TensorParallelGroup group);

  // Adds its loss to `context.losses`. The backward pass of the result goes on through `before`.
  // `tokens` has the micro-batch's ids, and for text each sample's last label. It is for training.
  Predicted Forward(const Predicted& before, const at::Tensor& tokens,
                    const ForwardContext& context) const;

 private:
  // Gives each of [tokens] values the place of the one `depth_` before it in its sample. Zeros fill
  // each sample's end.
  at::Tensor Shifted(const at::Tensor& values, const ForwardContext& context) const;
  at::Tensor LossGradient(const at::Tensor& hidden, const at::Tensor& tokens,
                          const ForwardContext& context) const;

  int64_t depth_;
  double depths_;
  double coefficient_;
  Embedding embedding_;
  Norm embedding_norm_;
  Norm hidden_norm_;
  Linear projection_;
  const TransformerLayer& layer_;
  Norm norm_;
  const OutputHead& head_;
};

}  // namespace ballast::model
