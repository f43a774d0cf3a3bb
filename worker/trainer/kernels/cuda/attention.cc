#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/GradMode.h>

#include <optional>

#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::cuda {
namespace {

bool CanUseSdpa(const QueryKeyValue& inputs, const AttentionOptions& options) {
  // To keep attention within documents, it needs a dense mask of all queries and keys.
  constexpr int64_t kLargestMask = 128 << 20;
  const AttentionSizes sizes(inputs);
  return options.dropout.rate == 0 &&
         (!options.first_key.defined() ||
          sizes.batch * sizes.sequence * sizes.sequence <= kLargestMask);
}

at::Tensor Sdpa(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const AttentionSizes sizes(inputs, options.scale_factor);
  std::optional<at::Tensor> visible;
  if (options.first_key.defined())
    visible = AttentionMask(inputs, options, {0, sizes.sequence}).logical_not();
  // Only FlashAttention supports grouped queries. Where that does not apply, libtorch would fall
  // back on a kernel that holds all scores, so the key and value heads are repeated instead.
  constexpr int64_t kWidestFlashHead = 256;
  const bool uses_flash = inputs.query.scalar_type() == at::kBFloat16 && !visible &&
                          inputs.value.size(3) == sizes.head_dim &&
                          sizes.head_dim <= kWidestFlashHead;
  const auto by_query_head = [&](const at::Tensor& heads) {
    return (uses_flash || sizes.group == 1 ? heads : heads.repeat_interleave(sizes.group, 2))
        .transpose(1, 2);
  };
  return at::scaled_dot_product_attention(inputs.query.transpose(1, 2), by_query_head(inputs.key),
                                          by_query_head(inputs.value), visible, /*dropout_p=*/0,
                                          /*is_causal=*/!visible, sizes.scale,
                                          /*enable_gqa=*/uses_flash && sizes.group > 1)
      .transpose(1, 2)
      .contiguous();
}

}  // namespace

at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  return CanUseSdpa(inputs, options) ? Sdpa(inputs, options)
                                     : reference::Attention(inputs, options);
}

QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient) {
  if (!CanUseSdpa(inputs, options)) {
    return reference::AttentionBackward(inputs, options, output_gradient);
  }
  const c10::AutoGradMode record(true);
  const auto leaf = [](const at::Tensor& input) { return input.detach().requires_grad_(); };
  const QueryKeyValue leaves{leaf(inputs.query), leaf(inputs.key), leaf(inputs.value)};
  Sdpa(leaves, options).backward(output_gradient);
  return {leaves.query.grad(), leaves.key.grad(), leaves.value.grad()};
}

}  // namespace ballast::kernels::cuda
