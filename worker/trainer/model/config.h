#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "layout/model_shape.h"
#include "layout/random_key.h"
#include "layout/range.h"
#include "worker/trainer/kernels/rotary.h"

namespace ballast::model {

struct RouterConfig {
  enum class Scores {
    kSoftmax,     // Over the chosen experts.
    kPreSoftmax,  // Over all experts, and not renormalized.
    kSigmoid,     // Renormalized over the chosen experts, if there are several.
  };

  Scores scores = Scores::kSoftmax;
  double scaling_factor = 1;
  double bias_update_rate = 0;  // Under `ModelShape::expert_bias`.
  int64_t groups = 0;           // 0 is no group limit.
  int64_t groups_kept = 0;
  double aux_loss_weight = 0;
  bool aux_loss_per_sequence = false;
  double z_loss_weight = 0;
  double capacity_factor = 0;  // 0 drops no token.
  bool drop_by_position = false;
  int64_t group_score_experts = 0;  // 0 is top-k over the groups that are kept.
  bool in_turn = false;             // Tokens take the experts in turn, whatever their scores.
};

// What the end of a document does within a sample.
struct DocumentRules {
  int64_t end_token = -1;
  int64_t fixed_length = 0;  // If above 0, the two resets come after each so many tokens instead.
  bool reset_attention = false;
  bool reset_positions = false;
  bool mask_loss = false;
};

struct Scales {
  double words = 1;
  double embedding = 1;  // With the positions.
  double logits = 1;
  double logit_cap = 0;  // 0 is none.
};

struct ModelConfig {
  layout::ModelShape shape;
  bool bf16 = false;
  bool bf16_gradients = false;
  bool only_infers = false;  // It has no gradients, and its weights are loaded, not drawn.
  bool splits_sequence = false;
  uint64_t seed = 0;
  int64_t sequence = 0;
  double init_deviation = 0.02;
  double norm_epsilon = 1e-5;
  kernels::RotarySpec rotary;  // With 0 channels, all of a head turns.
  double attention_gain = 1;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  RouterConfig router;
  Scales scales;
  DocumentRules documents;
  int spare_slots = 0;  // In each layer, for copies of other ranks' experts.
  // Layers count from 0.
  std::set<int> layers_recomputing_activation;
  std::vector<layout::Range> recomputed_groups;  // Rising. Each keeps only its input.

  layout::RandomKey Key(std::string_view purpose) const {
    return layout::RandomKey{seed}.With(purpose);
  }
};

}  // namespace ballast::model
