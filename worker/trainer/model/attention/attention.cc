#include "worker/trainer/model/attention/attention.h"

#include <utility>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {
namespace {

std::variant<HeadProjections, LatentProjections> MakeProjections(
    const params::ParameterStore& store, const std::string& name, const ModelConfig& config,
    distributed::TensorParallelGroup group) {
  if (config.shape.latent) return LatentProjections(store, name, config, group);
  return HeadProjections(store, name, config, group);
}

}  // namespace

Attention::Attention(const params::ParameterStore& store, const std::string& name,
                     const ModelConfig& config, std::optional<kernels::RopeTable> rotary,
                     distributed::TensorParallelGroup group)
    : projections_(MakeProjections(store, name, config, group)),
      output_(store, name + ".output", group),
      rotary_(std::move(rotary)),
      first_head_(group.Shard(config.shape.heads).begin),
      gain_(config.softmax_scale_factor),
      dropout_(config, name, config.attention_dropout) {}

at::Tensor Attention::Forward(const at::Tensor& hidden, const ForwardContext& context) const {
  Tensors parts =
      std::visit([&](const auto& own) { return own.Forward(hidden, context); }, projections_);
  for (const int turned : {0, 1}) parts[turned] = Rotated(parts[turned], context);

  const kernels::QueryKeyValue inputs{parts[0].detach(), parts[1].detach(), parts[2].detach()};
  kernels::AttentionOptions options{dropout_.MaskOf(context, 0), gain_, context.first_key};
  options.dropout.first_head = first_head_;
  const Tensors attended = Attach(
      parts, {kernels::Attention(inputs, options)}, [inputs, options](const Tensors& gradients) {
        const auto [query, key, value] = kernels::AttentionBackward(inputs, options, gradients[0]);
        return Tensors{query, key, value};
      });
  return output_.Forward(attended[0].view({context.tokens(), -1}));
}

at::Tensor Attention::Rotated(const at::Tensor& heads, const ForwardContext& context) const {
  if (!rotary_) return heads;
  const kernels::RopeTable& table = *rotary_;
  return Attach(heads,
                kernels::ApplyRope(table, heads.detach(), kernels::RopeDirection::kForward,
                                   context.positions),
                [&table, positions = context.positions](const at::Tensor& gradient) {
                  return kernels::ApplyRope(table, gradient, kernels::RopeDirection::kBackward,
                                            positions);
                });
}

}  // namespace ballast::model
