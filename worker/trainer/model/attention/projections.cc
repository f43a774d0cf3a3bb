#include "worker/trainer/model/attention/projections.h"

#include <vector>

#include <ATen/ops/cat.h>

namespace ballast::model {
namespace {

// [local_tokens, width] -> [tokens, width], for a tensor that each rank uses for different heads.
// The backward pass therefore sums the ranks' gradients.
at::Tensor CopyToTensorParallelRegion(const distributed::TensorParallelGroup& group,
                                      const at::Tensor& local) {
  if (group.size() == 1) return local;
  return Attach(local, group.AllGatherSequence(local.detach()).clone(),
                [group](const at::Tensor& gradient) {
                  return group.ReduceScatterOrAllReduce(gradient.clone());
                });
}

}  // namespace

QkvProjection::QkvProjection(const params::ParameterStore& store, const std::string& name,
                             const ModelConfig& config, distributed::TensorParallelGroup group)
    : group_(group),
      local_heads_(config.shape.heads / group.size()),
      local_key_value_heads_(config.shape.key_value_heads / group.size()),
      head_dim_(config.shape.head_dim),
      qk_norm_across_heads_(config.shape.qk_norm_across_heads),
      has_gate_(config.shape.output_gate),
      qkv_(store, name + ".qkv", group) {
  if (!config.shape.qk_norm) return;
  query_norm_.emplace(store, name + ".query_norm", config);
  key_norm_.emplace(store, name + ".key_norm", config);
}

Tensors QkvProjection::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  std::vector<int64_t> heads = {local_heads_, local_key_value_heads_, local_key_value_heads_};
  if (has_gate_) heads.push_back(local_heads_);
  Tensors qkv = context.ByHead(qkv_.Forward(hidden), -1, head_dim_).split_with_sizes(heads, 2);
  // Copying the views lets the fused matmul's output be freed.
  for (at::Tensor& tensor : qkv) tensor = tensor.contiguous();
  if (query_norm_) qkv[0] = QkNorm(qkv[0], *query_norm_);
  if (key_norm_) qkv[1] = QkNorm(qkv[1], *key_norm_);
  return qkv;
}

at::Tensor QkvProjection::QkNorm(const at::Tensor& heads, const Norm& norm) const {
  if (!qk_norm_across_heads_ || group_.size() == 1) return norm.Forward(heads);
  // The norm spans all heads, so each rank all-gathers them, normalizes them and keeps its shard.
  // [samples, sequence, tp, heads / tp, head_dim]
  const at::Tensor all =
      Attach(heads, group_.AllGather(heads.detach()).movedim(0, 2).contiguous(),
             [group = group_.WithoutSequenceParallel()](const at::Tensor& gradient) {
               return group.ReduceScatterOrAllReduce(gradient.clone()).select(2, group.index());
             });
  return norm.Forward(all).select(2, group_.index()).contiguous();
}

MlaProjection::MlaProjection(const params::ParameterStore& store, const std::string& name,
                             const ModelConfig& config, distributed::TensorParallelGroup group)
    : group_(group),
      local_heads_(config.shape.heads / group.size()),
      sizes_(*config.shape.latent),
      query_up_(store, name + ".query", group),
      key_value_down_(store, name + ".key_value_down"),
      key_value_up_(store, name + ".key_value", group) {
  if (sizes_.q_lora_rank > 0) query_down_.emplace(store, name + ".query_down");
  if (!config.shape.qk_norm) return;
  if (query_down_) query_norm_.emplace(store, name + ".query_norm", config);
  key_value_norm_.emplace(store, name + ".key_norm", config);
}

Tensors MlaProjection::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const auto by_head = [&context](const at::Tensor& rows, int64_t heads) {
    return context.ByHead(rows, heads, -1);
  };
  // [local_tokens, q_lora_rank or hidden]
  at::Tensor query = query_down_ ? query_down_->Forward(hidden) : hidden;
  if (query_norm_) query = query_norm_->Forward(query);
  // [samples, sequence, heads / tp, head_dim]
  query = by_head(query_up_.Forward(query), local_heads_);

  // [local_tokens, kv_lora_rank + rope_dim]
  const at::Tensor down = key_value_down_.Forward(hidden);
  at::Tensor latent = down.slice(1, 0, sizes_.kv_lora_rank).contiguous();
  // [samples, sequence, 1, rope_dim]
  const at::Tensor key_rope = by_head(
      CopyToTensorParallelRegion(group_, down.slice(1, sizes_.kv_lora_rank).contiguous()), 1);
  if (key_value_norm_) latent = key_value_norm_->Forward(latent);
  // [samples, sequence, heads / tp, qk_nope_head_dim] and the same with v_head_dim.
  const Tensors key_value = by_head(key_value_up_.Forward(latent), local_heads_)
                                .split_with_sizes({sizes_.qk_nope_head_dim, sizes_.v_head_dim}, 3);
  return {query, at::cat({key_value[0], key_rope.expand({-1, -1, local_heads_, -1})}, 3),
          key_value[1].contiguous()};
}

}  // namespace ballast::model
