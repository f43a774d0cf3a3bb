#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "layout/samples.h"
#include "plan/config/model.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::model {

// Sets those of the context's `positions`, `documents` and `loss_mask` that the rules ask for, on
// `device`. This is Megatron's `get_ltor_masks_and_position_ids`. An EOD token belongs to the
// document that it ends. `tokens` is [samples, sequence], on the host.
void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   ForwardContext& context);

// Makes the context that of one sample, in which each conversation is a document with positions of
// its own. It pads to a multiple of `multiple` tokens, and to one token at least. Returns the ids,
// [1, sequence], on `device`.
at::Tensor MarkConversations(const layout::Samples& samples, PackedSamples packed, int64_t multiple,
                             at::Device device, ForwardContext& context);

}  // namespace ballast::model
