#include "worker/trainer/model/attention.h"

#include <utility>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/model/graph.h"

namespace ballast::model {

Attention::Attention(const ParameterStore& store, const std::string& name,
                     const ModelConfig& config, std::optional<kernels::RotaryTable> rotary,
                     parallel::TensorGroup group)
    : heads_(group.Share(config.shape.heads)),
      key_value_heads_(config.shape.key_value_heads / group.size()),
      head_size_(config.shape.head_size),
      qkv_(store, name + ".qkv", group),
      output_(store, name + ".output", group),
      rotary_(std::move(rotary)),
      dropout_(config, name, config.attention_dropout) {
  if (config.shape.qk_norm) {
    query_norm_.emplace(store, name + ".query_norm", config);
    key_norm_.emplace(store, name + ".key_norm", config);
  }
}

at::Tensor Attention::Forward(const at::Tensor& hidden, const Pass& pass) const {
  // Each [samples, sequence, heads, head_size]. As copies, they let the fused product be freed.
  Tensors parts = qkv_.Forward(hidden)
                      .view({pass.samples, pass.sequence, -1, head_size_})
                      .split_with_sizes({heads_.size(), key_value_heads_, key_value_heads_}, 2);
  for (at::Tensor& part : parts) part = part.contiguous();
  parts[0] = Prepare(std::move(parts[0]), query_norm_);
  parts[1] = Prepare(std::move(parts[1]), key_norm_);

  const kernels::QueryKeyValue inputs{parts[0].detach(), parts[1].detach(), parts[2].detach()};
  kernels::Dropout mask = dropout_.MaskOf(pass, 0);
  mask.first_head = heads_.begin;
  const Tensors context =
      Attach(parts, {kernels::Attend(inputs, mask)}, [inputs, mask](const Tensors& gradients) {
        const auto [query, key, value] = kernels::AttendBackward(inputs, mask, gradients[0]);
        return Tensors{query, key, value};
      });
  return output_.Forward(context[0].view({pass.tokens(), -1}));
}

at::Tensor Attention::Prepare(at::Tensor heads, const std::optional<Norm>& norm) const {
  if (norm) heads = norm->Forward(heads);
  if (!rotary_) return heads;
  const kernels::RotaryTable& table = *rotary_;
  return Attach(heads, kernels::Rotate(table, heads.detach(), kernels::Turn::kForward),
                [&table](const at::Tensor& gradient) {
                  return kernels::Rotate(table, gradient, kernels::Turn::kBack);
                });
}

}  // namespace ballast::model
