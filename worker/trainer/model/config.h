#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "layout/model_shape.h"
#include "layout/random_key.h"
#include "layout/range.h"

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
};

struct ModelConfig {
  layout::ModelShape shape;
  bool bf16 = false;
  bool bf16_gradients = false;
  bool splits_sequence = false;
  uint64_t seed = 0;
  int64_t sequence = 0;
  double init_deviation = 0.02;
  double norm_epsilon = 1e-5;
  double rotary_base = 10000;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  RouterConfig router;
  int spare_slots = 0;  // In each layer, for copies of other ranks' experts.
  // Layers count from 0.
  std::set<int> layers_recomputing_activation;
  std::vector<layout::Range> recomputed_groups;  // Rising. Each keeps only its input.

  layout::RandomKey Key(std::string_view purpose) const {
    return layout::RandomKey{seed}.With(purpose);
  }
};

}  // namespace ballast::model
