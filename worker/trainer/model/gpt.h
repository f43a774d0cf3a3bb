#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/pipeline.h"
#include "layout/range.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/embedding.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/layers/norm.h"
#include "worker/trainer/model/moe/token_dispatcher.h"
#include "worker/trainer/model/output_head.h"
#include "worker/trainer/model/prediction.h"
#include "worker/trainer/model/transformer_layer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's GPTModel: the embedding, the transformer layers, the final norm and the output layer.
// It holds the model chunks of one pipeline stage, of which a virtual pipeline has several.
class Gpt {
 public:
  Gpt(const params::ParameterStore& store, const ModelConfig& config,
      const distributed::ProcessGroup& expert_group,
      distributed::TensorParallelGroup tensor_group = {});

  // Returns hidden states, [local_tokens, hidden]. The model's first chunk takes token ids,
  // [samples, sequence], and each other chunk takes the output of the one before. The last chunk
  // applies the final norm, and the caller passes its output to `head()`.
  at::Tensor Forward(const layout::ModelChunk& chunk, const at::Tensor& input,
                     const ForwardContext& context) const;

  // Only the last pipeline stage has a head.
  const OutputHead& head() const { return *head_; }
  // The modules of multi-token prediction, in order. They are on the last stage too.
  const std::deque<PredictionModule>& prediction() const { return prediction_; }
  // `layer` must be an MoE layer of this stage.
  TokenDispatcher& dispatcher(int layer) { return layers_.at(layer).moe().dispatcher(); }

 private:
  at::Tensor RunLayers(layout::Range layers, at::Tensor hidden,
                       const ForwardContext& context) const;

  std::optional<Embedding> embedding_;
  std::map<int64_t, TransformerLayer> layers_;
  std::optional<Norm> final_norm_;
  std::optional<OutputHead> head_;
  std::deque<PredictionModule> prediction_;
  int main_layers_;
  std::vector<layout::Range> recomputed_groups_;
};

}  // namespace ballast::model
