#include "worker/trainer/model/documents.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "worker/trainer/base/device.h"

namespace ballast::model {

void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   ForwardContext& context) {
  if (rules.mask_loss) {
    const at::Tensor loss_mask = (tokens != rules.eod_id).flatten();
    context.masked_tokens = loss_mask.numel() - loss_mask.sum().item<int64_t>();
    context.loss_mask = base::ToDevice(loss_mask, device);
  }
  if (!rules.reset_attention && !rules.reset_positions) return;
  const at::Tensor offsets = at::arange(tokens.size(1), tokens.options()).expand_as(tokens);
  const at::Tensor starts_document = rules.fixed_length > 0 ? offsets % rules.fixed_length == 0
                                                            : tokens.roll(1, 1) == rules.eod_id;
  // [samples, sequence]: the offset at which each token's document starts.
  const at::Tensor starts = std::get<0>((offsets * starts_document).cummax(1)).contiguous();
  if (rules.reset_attention) context.documents = kernels::DocumentsOf(starts, device);
  if (rules.reset_positions)
    context.positions = base::ToDevice((offsets - starts).contiguous().flatten(), device);
}

}  // namespace ballast::model
