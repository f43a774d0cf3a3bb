#include "worker/trainer/model/documents.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

namespace ballast::model {

void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, Pass& pass) {
  if (rules.mask_loss) pass.in_loss = (tokens != rules.end_token).flatten();
  if (!rules.reset_attention && !rules.reset_positions) return;
  const at::Tensor places = at::arange(tokens.size(1), tokens.options()).expand_as(tokens);
  const at::Tensor starts_document = rules.fixed_length > 0 ? places % rules.fixed_length == 0
                                                            : tokens.roll(1, 1) == rules.end_token;
  const at::Tensor starts = std::get<0>((places * starts_document).cummax(1)).contiguous();
  if (rules.reset_attention) pass.first_visible = starts.flatten();
  if (rules.reset_positions) pass.positions = (places - starts).contiguous().flatten();
}

}  // namespace ballast::model
