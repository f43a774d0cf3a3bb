#include "worker/trainer/model/attention.h"

#include <utility>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/model/graph.h"

namespace ballast::model {
namespace {

std::variant<HeadProjections, LatentProjections> MakeProjections(const ParameterStore& store,
                                                                 const std::string& name,
                                                                 const ModelConfig& config,
                                                                 parallel::TensorGroup group) {
  if (config.shape.latent) return LatentProjections(store, name, config, group);
  return HeadProjections(store, name, config, group);
}

}  // namespace

Attention::Attention(const ParameterStore& store, const std::string& name,
                     const ModelConfig& config, std::optional<kernels::RotaryTable> rotary,
                     parallel::TensorGroup group)
    : projections_(MakeProjections(store, name, config, group)),
      output_(store, name + ".output", group),
      rotary_(std::move(rotary)),
      first_head_(group.Share(config.shape.heads).begin),
      gain_(config.attention_gain),
      dropout_(config, name, config.attention_dropout) {}

at::Tensor Attention::Forward(const at::Tensor& hidden, const Pass& pass) const {
  Tensors parts =
      std::visit([&](const auto& own) { return own.Forward(hidden, pass); }, projections_);
  for (const int turned : {0, 1}) parts[turned] = Rotated(parts[turned], pass);

  const kernels::QueryKeyValue inputs{parts[0].detach(), parts[1].detach(), parts[2].detach()};
  kernels::AttentionOptions options{dropout_.MaskOf(pass, 0), gain_, pass.first_visible};
  options.dropout.first_head = first_head_;
  const Tensors context = Attach(
      parts, {kernels::Attend(inputs, options)}, [inputs, options](const Tensors& gradients) {
        const auto [query, key, value] = kernels::AttendBackward(inputs, options, gradients[0]);
        return Tensors{query, key, value};
      });
  return output_.Forward(context[0].view({pass.tokens(), -1}));
}

at::Tensor Attention::Rotated(const at::Tensor& heads, const Pass& pass) const {
  if (!rotary_) return heads;
  const kernels::RotaryTable& table = *rotary_;
  return Attach(heads,
                kernels::Rotate(table, heads.detach(), kernels::Turn::kForward, pass.positions),
                [&table, positions = pass.positions](const at::Tensor& gradient) {
                  return kernels::Rotate(table, gradient, kernels::Turn::kBack, positions);
                });
}

}  // namespace ballast::model
