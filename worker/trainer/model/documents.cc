#include "worker/trainer/model/documents.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "worker/trainer/kernels/device.h"

namespace ballast::model {

void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   Pass& pass) {
  if (rules.mask_loss) {
    const at::Tensor in_loss = (tokens != rules.end_token).flatten();
    pass.masked_tokens = in_loss.numel() - in_loss.sum().item<int64_t>();
    pass.in_loss = kernels::ToDevice(in_loss, device);
  }
  if (!rules.reset_attention && !rules.reset_positions) return;
  const at::Tensor places = at::arange(tokens.size(1), tokens.options()).expand_as(tokens);
  const at::Tensor starts_document = rules.fixed_length > 0 ? places % rules.fixed_length == 0
                                                            : tokens.roll(1, 1) == rules.end_token;
  const at::Tensor starts = std::get<0>((places * starts_document).cummax(1)).contiguous();
  if (rules.reset_attention) pass.first_visible = kernels::ToDevice(starts.flatten(), device);
  if (rules.reset_positions)
    pass.positions = kernels::ToDevice((places - starts).contiguous().flatten(), device);
}

}  // namespace ballast::model
