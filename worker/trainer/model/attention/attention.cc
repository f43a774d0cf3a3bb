#include "worker/trainer/model/attention/attention.h"

#include <functional>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include "layout/tensors.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/attention/kv_cache.h"
#include "worker/trainer/model/attention/split_attention.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {
namespace {

std::variant<QkvProjection, MlaProjection> MakeProjection(const params::ParameterStore& store,
                                                          const std::string& name,
                                                          const ModelConfig& config,
                                                          distributed::TensorParallelGroup group) {
  if (config.shape.latent) return MlaProjection(store, name, config, group);
  return QkvProjection(store, name, config, group);
}

}  // namespace

Attention::Attention(const params::ParameterStore& store, const ModelConfig& config, int layer,
                     std::optional<kernels::RopeTable> rope, distributed::TensorParallelGroup group)
    : name_(layout::LayerName(layer) + ".attention"),
      projection_(MakeProjection(store, name_, config, group)),
      output_(store, name_ + ".output", group),
      rope_(std::move(rope)),
      first_head_(group.Shard(config.shape.heads).begin),
      options_{.scale_factor = config.softmax_scale_factor,
               .window = config.shape.WindowOf(layer),
               .score_cap = config.score_cap},
      sinks_(store.Find(name_ + ".sinks.weight")),
      dropout_(config, name_, config.attention_dropout) {
  if (config.shape.sinks != layout::Sinks::kZero) return;
  options_.sinks = at::zeros({group.Shard(config.shape.heads).size()},
                             at::dtype(at::kFloat).device(store.device()));
}

at::Tensor Attention::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  Tensors qkv = std::visit(
      [&](const auto& projection) { return projection.Forward(hidden, context); }, projection_);
  qkv[0] = WithRope(qkv[0], context);
  qkv[1] = WithRope(qkv[1], context);
  at::Tensor attended = Attend({qkv[0], qkv[1], qkv[2]}, context);
  if (qkv.size() > 3) attended = attended * qkv[3].sigmoid();
  return output_.Forward(attended.view({context.shard().size(), -1}));
}

at::Tensor Attention::Attend(const Tensors& qkv, const ForwardContext& context) const {
  kernels::AttentionOptions options = options_;
  options.dropout = dropout_.MaskOf(context, 0);
  options.dropout.first_head = first_head_;
  options.documents = context.documents;
  if (sinks_) {
    const params::WeightsInUse in_use({&sinks_});
    options.sinks = sinks_.weight().to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  }
  const kernels::QueryKeyValue inputs{qkv[0].detach(), qkv[1].detach(), qkv[2].detach()};
  if (context.kv_cache != nullptr) {
    AppendToCache(inputs, name_, *context.kv_cache);
    if (context.kv_cache->length > 0)
      return AttendToCache(inputs, options, name_, *context.kv_cache);
  }
  const auto attach = [&](const at::Tensor& output, auto backward) {
    const auto add_sinks = [this, backward = std::move(backward)](const Tensors& gradients) {
      const auto [query, key, value, sinks] = backward(gradients[0]);
      if (sinks_.is_trained()) kernels::AddColumnSums(sinks.flatten(0, 1), sinks_.OpenGradient());
      sinks_.GradientDone();
      return Tensors{query, key, value};
    };
    // The closure must not hold the output itself, so the graph gets an alias of it.
    return Attach(qkv, {output.detach()}, add_sinks).front();
  };
  if (context.context_group.size() > 1) {
    at::Tensor output;
    SplitAttention split(inputs, options, context, output);
    return attach(output, std::bind_front(&SplitAttention::Backward, std::move(split)));
  }
  const kernels::Attended forward = kernels::Attention(inputs, options);
  return attach(forward.output,
                std::bind_front(kernels::AttentionBackward, inputs, options, forward));
}

at::Tensor Attention::WithRope(const at::Tensor& heads, const ForwardContext& context) const {
  if (!rope_) return heads;
  const kernels::RopeTable& table = *rope_;
  const at::Tensor positions = context.ShardOf(context.positions);
  return Attach(
      heads, kernels::ApplyRope(table, heads.detach(), kernels::RopeDirection::kForward, positions),
      [&table, positions](const at::Tensor& gradient) {
        return kernels::ApplyRope(table, gradient, kernels::RopeDirection::kBackward, positions);
      });
}

}  // namespace ballast::model
