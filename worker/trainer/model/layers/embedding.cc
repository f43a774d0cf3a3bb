#include "worker/trainer/model/layers/embedding.h"

#include <string>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "worker/trainer/kernels/random.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Embedding::Embedding(const params::ParameterStore& store, const ModelConfig& config,
                     distributed::TensorParallelGroup group, const std::string& name)
    : group_(group),
      vocabulary_shard_(group.Shard(config.shape.vocabulary)),
      scales_(config.scales),
      word_embeddings_(store.Get("embedding.weight")),
      position_embeddings_(store.Find("positions.weight")),
      dropout_(config, name.empty() ? "embedding" : name, config.hidden_dropout),
      is_further_use_(!name.empty()) {}

at::Tensor Embedding::Forward(const at::Tensor& tokens, const ForwardContext& context) const {
  const params::WeightsInUse in_use({&word_embeddings_, &position_embeddings_});
  at::Tensor ids = context.ShardOf(tokens.flatten());  // [tokens]
  // An id in another rank's shard is clamped into this one, and its row is then zeroed.
  at::Tensor outside_shard;  // [tokens, 1]
  if (group_.size() > 1) {
    const at::Tensor local = ids - vocabulary_shard_.begin;
    ids = local.clamp(0, vocabulary_shard_.size() - 1);
    outside_shard = (ids != local).unsqueeze(1);
  }
  const auto mask_outside_shard = [outside_shard](const at::Tensor& rows) {
    return outside_shard.defined() ? rows.masked_fill(outside_shard, 0) : rows;
  };
  const auto scaled = [](const at::Tensor& rows, double scale) {
    return scale == 1 ? rows : rows * scale;
  };
  // [local_tokens, hidden]
  const at::Tensor hidden = scaled(group_.ReduceScatterOrAllReduce(mask_outside_shard(
                                       word_embeddings_.weight().index_select(0, ids))),
                                   scales_.words);
  at::Tensor position_ids;  // [local_tokens]
  if (position_embeddings_) {
    position_ids =
        (context.positions.defined() ? context.positions
                                     : at::arange(tokens.numel(), ids.options()) % context.sequence)
            .narrow(0, context.first_row, hidden.size(0));
    hidden.add_(position_embeddings_.weight().index_select(0, position_ids));
  }
  const kernels::Dropout mask = dropout_.MaskOf(context, context.first_row);
  return AttachSource(
      kernels::DropoutAdd(mask, scaled(hidden, scales_.embedding), {}),
      [this, ids, mask_outside_shard, scaled, position_ids,
       mask](const at::Tensor& output_gradient) {
        if (!word_embeddings_.is_trained()) return;
        const at::Tensor gradient =
            scaled(kernels::DropoutAdd(mask, output_gradient, {}), scales_.embedding);
        const at::Tensor& table = word_embeddings_.OpenGradient();
        kernels::AddRowsAt(
            mask_outside_shard(group_.AllGatherSequence(scaled(gradient, scales_.words))), ids,
            table);
        if (!is_further_use_) word_embeddings_.GradientDone();
        if (!position_embeddings_) return;
        kernels::AddRowsAt(gradient, position_ids, position_embeddings_.OpenGradient());
        position_embeddings_.GradientDone();
      });
}

}  // namespace ballast::model
