#pragma once

#include "plan/config/model.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// Fills in the pass's positions, first visible positions and loss mask, as far as the rules ask.
// A document's end token is its last. `tokens` is [samples, sequence].
void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   ForwardContext& context);

}  // namespace ballast::model
