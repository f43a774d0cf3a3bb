#pragma once

#include "worker/trainer/model/config.h"
#include "worker/trainer/model/pass.h"

namespace ballast::model {

// Fills in the pass's positions, first visible positions and loss mask, as far as the rules ask.
// A document's end token is its last. `tokens` is [samples, sequence].
void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   Pass& pass);

}  // namespace ballast::model
