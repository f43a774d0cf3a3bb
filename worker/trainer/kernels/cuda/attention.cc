#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/GradMode.h>

#include <optional>

#include "worker/trainer/kernels/attention_forms.h"

namespace ballast::kernels::attention {

at::Tensor LibraryOutput(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const Sizes sizes(inputs, options.gain);
  std::optional<at::Tensor> visible;
  if (options.first_key.defined())
    visible = HiddenKeys(inputs, options, {0, sizes.sequence}).logical_not();
  // Only the flash kernel lets heads share a key. Where that does not apply, libtorch would fall
  // back on one that holds all scores.
  constexpr int64_t kWidestFlashHead = 256;
  const bool flashes = inputs.query.scalar_type() == at::kBFloat16 && !visible &&
                       inputs.value.size(3) == sizes.head_dim && sizes.head_dim <= kWidestFlashHead;
  const auto by_query_head = [&](const at::Tensor& heads) {
    return (flashes || sizes.group == 1 ? heads : heads.repeat_interleave(sizes.group, 2))
        .transpose(1, 2);
  };
  return at::scaled_dot_product_attention(inputs.query.transpose(1, 2), by_query_head(inputs.key),
                                          by_query_head(inputs.value), visible, /*dropout_p=*/0,
                                          /*is_causal=*/!visible, sizes.scale,
                                          /*enable_gqa=*/flashes && sizes.group > 1)
      .transpose(1, 2)
      .contiguous();
}

QueryKeyValue LibraryGradients(const QueryKeyValue& inputs, const AttentionOptions& options,
                               const at::Tensor& output_gradient) {
  const c10::AutoGradMode record(true);
  const auto leaf = [](const at::Tensor& input) { return input.detach().requires_grad_(); };
  const QueryKeyValue leaves{leaf(inputs.query), leaf(inputs.key), leaf(inputs.value)};
  LibraryOutput(leaves, options).backward(output_gradient);
  return {leaves.query.grad(), leaves.key.grad(), leaves.value.grad()};
}

}  // namespace ballast::kernels::attention
