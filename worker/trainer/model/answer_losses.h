#pragma once

#include "worker/trainer/model/output_head.h"

namespace ballast::model {

// Losses on the trained tokens of `context.packed`. No other token's logits are computed. Each adds
// its terms to `context.losses`, already weighted, and counts what they are summed over. In
// training it returns the gradient of `local_hidden`.

// The summed cross-entropy of supervised fine-tuning.
at::Tensor SftLoss(const OutputHead& head, const at::Tensor& local_hidden,
                   const ForwardContext& context);

// Each sample's summed log-probability of its trained tokens, as fp64 [samples].
at::Tensor AnswerLogProbs(const OutputHead& head, const at::Tensor& local_hidden,
                          const ForwardContext& context);

// `reference` is the reference model's `AnswerLogProbs`. A token's weight depends on its whole
// pair, so the logits are computed twice and never kept.
at::Tensor DpoLoss(const DpoConfig& config, const OutputHead& head, const at::Tensor& local_hidden,
                   const at::Tensor& reference, const ForwardContext& context);

}  // namespace ballast::model
