#pragma once

#include <string_view>

namespace ballast {

// One term of the training loss. The engine, the step event, the log line and TensorBoard all walk
// `ModelConfig::loss_terms`, so only the plan's reader and the code that computes a term name it.
struct LossTerm {
  std::string_view name;       // The `v1::StepEvent` field that reports it, before `coefficient`.
  std::string_view label;      // Megatron's name for it in the log line and in TensorBoard.
  bool per_moe_layer = false;  // Each MoE layer adds one, and their mean is reported.
  double coefficient = 1;

  constexpr LossTerm Times(double factor) const { return {name, label, per_moe_layer, factor}; }
};

inline constexpr LossTerm kLmLoss{"lm_loss", "lm loss"};
inline constexpr LossTerm kMtpLoss{"mtp_loss", "mtp loss"};
// These two are only reported.
inline constexpr LossTerm kRewardMargin{"reward_margin", "rewards/margins"};
inline constexpr LossTerm kRewardAccuracy{"reward_accuracy", "rewards/accuracies"};
inline constexpr LossTerm kAuxLoss{"aux_loss", "load_balancing_loss", true};
inline constexpr LossTerm kSeqAuxLoss{"aux_loss", "seq_load_balancing_loss", true};
inline constexpr LossTerm kZLoss{"z_loss", "z_loss", true};

}  // namespace ballast
