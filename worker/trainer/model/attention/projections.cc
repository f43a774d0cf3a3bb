#include "worker/trainer/model/attention/projections.h"

#include <ATen/ops/cat.h>

namespace ballast::model {
namespace {

// All rows, of which each rank will use other columns or heads.
at::Tensor SharedRows(const distributed::TensorParallelGroup& group, const at::Tensor& own) {
  if (group.size() == 1) return own;
  return Attach(own, group.AllGatherSequence(own.detach()).clone(),
                [group](const at::Tensor& gradient) {
                  return group.ReduceScatterOrAllReduce(gradient.clone());
                });
}

}  // namespace

HeadProjections::HeadProjections(const params::ParameterStore& store, const std::string& name,
                                 const ModelConfig& config, distributed::TensorParallelGroup group)
    : group_(group),
      heads_(config.shape.heads / group.size()),
      key_value_heads_(config.shape.key_value_heads / group.size()),
      head_dim_(config.shape.head_dim),
      norms_span_heads_(config.shape.qk_norm_across_heads),
      qkv_(store, name + ".qkv", group) {
  if (!config.shape.qk_norm) return;
  query_norm_.emplace(store, name + ".query_norm", config);
  key_norm_.emplace(store, name + ".key_norm", config);
}

Tensors HeadProjections::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  Tensors parts = qkv_.Forward(hidden)
                      .view({context.samples, context.sequence, -1, head_dim_})
                      .split_with_sizes({heads_, key_value_heads_, key_value_heads_}, 2);
  // As copies, they let the fused product be freed.
  for (at::Tensor& part : parts) part = part.contiguous();
  if (query_norm_) parts[0] = Normalized(parts[0], *query_norm_);
  if (key_norm_) parts[1] = Normalized(parts[1], *key_norm_);
  return parts;
}

at::Tensor HeadProjections::Normalized(const at::Tensor& heads, const Norm& norm) const {
  if (!norms_span_heads_ || group_.size() == 1) return norm.Forward(heads);
  // Every rank normalizes all heads, and keeps its own.
  const at::Tensor all =
      Attach(heads, group_.AllGather(heads.detach()).movedim(0, 2).contiguous(),
             [group = group_.WithoutSequenceParallel()](const at::Tensor& gradient) {
               return group.ReduceScatterOrAllReduce(gradient.clone()).select(2, group.index());
             });
  return norm.Forward(all).select(2, group_.index()).contiguous();
}

LatentProjections::LatentProjections(const params::ParameterStore& store, const std::string& name,
                                     const ModelConfig& config,
                                     distributed::TensorParallelGroup group)
    : group_(group),
      heads_(config.shape.heads / group.size()),
      sizes_(*config.shape.latent),
      query_(store, name + ".query", group),
      key_value_down_(store, name + ".key_value_down"),
      key_value_(store, name + ".key_value", group) {
  if (sizes_.q_lora_rank > 0) query_down_.emplace(store, name + ".query_down");
  if (!config.shape.qk_norm) return;
  if (query_down_) query_norm_.emplace(store, name + ".query_norm", config);
  key_norm_.emplace(store, name + ".key_norm", config);
}

Tensors LatentProjections::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  const auto by_head = [&context](const at::Tensor& rows, int64_t heads) {
    return rows.view({context.samples, context.sequence, heads, -1});
  };
  at::Tensor query = query_down_ ? query_down_->Forward(hidden) : hidden;
  if (query_norm_) query = query_norm_->Forward(query);
  query = by_head(query_.Forward(query), heads_);

  const at::Tensor down = key_value_down_.Forward(hidden);
  at::Tensor latent = down.slice(1, 0, sizes_.kv_lora_rank).contiguous();
  const at::Tensor turning =
      by_head(SharedRows(group_, down.slice(1, sizes_.kv_lora_rank).contiguous()), 1);
  if (key_norm_) latent = key_norm_->Forward(latent);
  const Tensors own = by_head(key_value_.Forward(latent), heads_)
                          .split_with_sizes({sizes_.qk_nope_head_dim, sizes_.v_head_dim}, 3);
  return {query, at::cat({own[0], turning.expand({-1, -1, heads_, -1})}, 3), own[1].contiguous()};
}

}  // namespace ballast::model
