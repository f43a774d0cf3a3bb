#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "layout/model_shape.h"
#include "layout/random_key.h"
#include "layout/range.h"

namespace ballast::model {

struct ModelConfig {
  layout::ModelShape shape;
  bool bf16 = false;
  bool bf16_gradients = false;
  uint64_t seed = 0;
  int64_t sequence = 0;
  double init_deviation = 0.02;
  double norm_epsilon = 1e-5;
  double rotary_base = 10000;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  bool softmax_before_top_k = false;
  double aux_loss_weight = 0;
  // Layers count from 0.
  std::set<int> layers_recomputing_activation;
  std::vector<layout::Range> recomputed_groups;  // Rising. Each keeps only its input.

  layout::RandomKey Key(std::string_view purpose) const {
    return layout::RandomKey{seed}.With(purpose);
  }
};

}  // namespace ballast::model
