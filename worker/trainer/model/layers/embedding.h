#pragma once

#include <string>

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/dropout.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's LanguageModelEmbedding:
//
//   dropout((word_embeddings[token] * scales.words + position_embeddings[position])
//           * scales.embedding)
//
// As in VocabParallelEmbedding, each tensor-parallel rank looks up the tokens in its shard of the
// vocabulary, and the ranks' results are summed. The position embeddings are optional.
class Embedding {
 public:
  // A `name` makes it a further use of the same weights, with dropout masks of its own. Its
  // backward pass comes before the model's own embedding's, which is the one to report it done.
  Embedding(const params::ParameterStore& store, const ModelConfig& config,
            distributed::TensorParallelGroup group, const std::string& name = {});

  // [samples, sequence] token ids -> [local_tokens, hidden]
  at::Tensor Forward(const at::Tensor& tokens, const ForwardContext& context) const;

 private:
  distributed::TensorParallelGroup group_;
  layout::Range vocabulary_shard_;
  Scales scales_;
  params::Parameter word_embeddings_;      // [vocabulary / tp, hidden]
  params::Parameter position_embeddings_;  // [max_position_embeddings, hidden]
  DropoutLayer dropout_;
  bool is_further_use_;
};

}  // namespace ballast::model
