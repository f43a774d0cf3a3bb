#include "worker/trainer/model/attention/attention.h"

#include <utility>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/model/attention/kv_cache.h"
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

Attention::Attention(const params::ParameterStore& store, const std::string& name,
                     const ModelConfig& config, std::optional<kernels::RopeTable> rope,
                     distributed::TensorParallelGroup group)
    : name_(name),
      projection_(MakeProjection(store, name, config, group)),
      output_(store, name + ".output", group),
      rope_(std::move(rope)),
      first_head_(group.Shard(config.shape.heads).begin),
      softmax_scale_factor_(config.softmax_scale_factor),
      dropout_(config, name, config.attention_dropout) {}

at::Tensor Attention::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  Tensors qkv = std::visit(
      [&](const auto& projection) { return projection.Forward(hidden, context); }, projection_);
  qkv[0] = WithRope(qkv[0], context);
  qkv[1] = WithRope(qkv[1], context);

  const kernels::QueryKeyValue inputs{qkv[0].detach(), qkv[1].detach(), qkv[2].detach()};
  if (context.kv_cache != nullptr) {
    AppendToCache(inputs, name_, *context.kv_cache);
    if (context.kv_cache->length > 0) {
      return output_.Forward(
          AttendToCache(inputs, softmax_scale_factor_, name_, *context.kv_cache));
    }
  }
  kernels::AttentionOptions options{dropout_.MaskOf(context, 0), softmax_scale_factor_,
                                    context.documents};
  options.dropout.first_head = first_head_;
  // [samples, sequence, heads / tp, value_head_dim]
  const kernels::Attended forward = kernels::Attention(inputs, options);
  // The closure must not hold the output itself, so the graph gets an alias of it.
  const Tensors attended =
      Attach(qkv, {forward.output.detach()}, [inputs, options, forward](const Tensors& gradients) {
        const auto [query, key, value] =
            kernels::AttentionBackward(inputs, options, forward, gradients[0]);
        return Tensors{query, key, value};
      });
  return output_.Forward(attended[0].view({context.tokens(), -1}));
}

at::Tensor Attention::WithRope(const at::Tensor& heads, const ForwardContext& context) const {
  if (!rope_) return heads;
  const kernels::RopeTable& table = *rope_;
  return Attach(heads,
                kernels::ApplyRope(table, heads.detach(), kernels::RopeDirection::kForward,
                                   context.positions),
                [&table, positions = context.positions](const at::Tensor& gradient) {
                  return kernels::ApplyRope(table, gradient, kernels::RopeDirection::kBackward,
                                            positions);
                });
}

}  // namespace ballast::model
