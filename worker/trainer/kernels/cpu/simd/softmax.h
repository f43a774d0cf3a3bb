#pragma once

#include <cstdint>

#include <limits>
#include "worker/trainer/kernels/arrays/array.h"

namespace ballast::kernels::simd {

// One query's scores against `width` keys, of which it attends to the first `visible`.
struct ScoreRow {
  float* scores = nullptr;
  int64_t visible = 0;
  int64_t width = 0;
  float scale = 1;
  RowDropout dropout;
  int64_t first_key = 0;        // The position of the first score, for dropout.
  int64_t masked_before = 0;    // How many values before `scores` are masked.
  float cap = 0;                // If it is above 0, the scaled scores are soft-capped.
  float* cap_slopes = nullptr;  // Then the backward pass needs room for `visible` values here.
  float sink = -std::numeric_limits<float>::infinity();  // One more logit in the softmax.
};

// Replaces the scores by dropout(softmax(scale * scores)) without the softmax's division, and the
// masked ones by 0. Returns the divisor, which is cheaper to apply to the attention's output.
float AttentionWeights(const ScoreRow& row);

// Replaces the scores by dropout(softmax(scale * scores)), and the gradient of those weights, in
// `gradient`, by the gradient of the scores. Returns the sink's.
float AttentionWeightsBackward(const ScoreRow& row, float* gradient);

// Returns -log softmax(logits)[label], and replaces the logits by its gradient times
// `gradient_scale`. `scratch` holds `width` floats. `other_ranks_lse` is the log of the summed
// exponentials of logits that other ranks hold; a label among those gives a loss of 0.
float CrossEntropy(Array logits, int64_t width, int64_t label, float other_ranks_lse,
                   float gradient_scale, float* scratch);

float LogSumExp(Array logits, int64_t width);

}  // namespace ballast::kernels::simd
