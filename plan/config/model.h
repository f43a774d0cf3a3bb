#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "layout/model_shape.h"
#include "layout/random_key.h"
#include "layout/range.h"
#include "plan/config/loss_terms.h"

namespace ballast {

// Rotary position embeddings (RoPE).
struct RopeConfig {
  enum class Scaling { kNone, kLlama3, kYarn, kLinear };

  double base = 10000;
  // RoPE applies to the dimensions [first_dim, first_dim + dims) of each head.
  int64_t dims = 0;
  int64_t first_dim = 0;
  bool interleaved = false;  // It pairs adjacent dimensions, and not i with i + dims / 2.
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double original_length = 0;  // The context length before scaling.
  // A frequency that makes fewer than `beta_slow` rotations in the original length is divided by
  // `factor`, and one that makes more than `beta_fast` is left alone. Llama 3 calls these two its
  // low and high frequency factors.
  double beta_slow = 1;
  double beta_fast = 1;
  double mscale = 1;        // YaRN's factor on the cosines and sines.
  bool rounds_ramp = true;  // YaRN's ramp starts and ends at whole pairs of dimensions.
};

struct RouterConfig {
  enum class Scores {
    kSoftmax,     // A softmax over the top-k experts' logits.
    kPreSoftmax,  // A softmax over all experts, whose top k are not renormalized.
    kSigmoid,     // Sigmoids, renormalized over the top-k experts if k is above 1.
  };

  Scores scores = Scores::kSoftmax;
  double scaling_factor = 1;
  double bias_update_rate = 0;  // It applies if `ModelShape::expert_bias` is set.
  // Group-limited routing: a token picks its experts within the best `group_topk` of `num_groups`.
  int64_t num_groups = 0;  // 0 turns it off.
  int64_t group_topk = 0;
  double capacity_factor = 0;     // 0 drops no token.
  bool drop_by_position = false;  // A full expert drops its last tokens, not its least likely.
  bool position_major = false;  // The last are those at the last positions, whatever their sample.
  // A group's score is the sum of this many of its best experts' scores. 0 is top_k / group_topk.
  int64_t group_score_experts = 0;
  bool round_robin = false;  // Tokens are routed to the experts in turn, whatever their scores.
};

// What an end-of-document (EOD) token does within a sample.
struct DocumentRules {
  int64_t eod_id = -1;
  int64_t fixed_length = 0;  // If above 0, the two resets come at multiples of this, not at EOD.
  bool reset_attention = false;  // No token attends to an earlier document.
  bool reset_positions = false;  // Position ids start again from 0.
  bool mask_loss = false;        // The prediction made from an EOD token is left out of the loss.
};

// Constant factors at the two ends of the model.
struct Scales {
  double words = 1;      // It multiplies the word embeddings.
  double embedding = 1;  // It multiplies their sum with the position embeddings.
  double logits = 1;
  double logit_cap = 0;  // Soft-capping makes the logits cap * tanh(logits / cap). 0 turns it off.
};

// Direct preference optimization. With l(x) the log-probability of an answer, less that under the
// reference model, a pair's loss is a function of z = l(chosen) - l(rejected).
struct DpoConfig {
  enum class Loss {
    kSigmoid,  // -(1 - smoothing) log sigmoid(beta z) - smoothing log sigmoid(-beta z)
    kHinge,    // max(0, 1 - beta z)
    kIpo,      // (z - 1 / (2 beta))^2, where each l is divided by its answer's length
  };

  Loss loss = Loss::kSigmoid;
  double beta = 0.1;
  double smoothing = 0;
  double sft_weight = 0;  // The factor on the chosen answer's mean cross-entropy.
  // The reference is the LoRA base with the first adapters, and needs no weights of its own.
  bool shares_base = false;
};

struct ModelConfig {
  layout::ModelShape shape;
  bool bf16 = false;
  bool bf16_gradients = false;
  bool inference_only = false;  // There are no gradients.
  bool draws_weights = true;    // It is false if a load will overwrite all of them.
  bool sequence_parallel = false;
  uint64_t seed = 0;
  int64_t seq_length = 0;
  double init_std = 0.02;
  double norm_epsilon = 1e-5;
  RopeConfig rope;                  // It applies if `ModelShape::rotary` is set.
  double softmax_scale_factor = 1;  // Attention scores are scaled by this over sqrt(head_dim).
  double score_cap = 0;  // Soft-capping of the scaled scores, as of the logits in `Scales`.
  std::optional<RopeConfig> window_rope;  // If it is set, the layers with a window have it.
  double glu_clamp = std::numeric_limits<double>::infinity();  // See `layout::ActivationSpec`.
  double glu_offset = 0;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  RouterConfig router;
  std::vector<LossTerm> loss_terms = {kLmLoss};  // The language-model loss comes first.
  Scales scales;
  DocumentRules documents;
  bool conversations = false;  // A micro-batch is `layout::Samples`, and not rows of text.
  std::optional<DpoConfig> dpo;
  // The most expert replicas that a rank holds in one layer. A replica is a one-step copy of
  // another rank's busy expert, and takes some of that expert's tokens.
  int spare_slots = 0;

  // These layers, counted from 0, free their MLP's activation output and recompute it.
  std::set<int> layers_recomputing_activation;
  // Full recompute: each range of layers keeps only its input. They are in ascending order.
  std::vector<layout::Range> recomputed_groups;

  layout::ActivationSpec activation() const {
    return {shape.activation, static_cast<float>(glu_clamp), static_cast<float>(glu_offset)};
  }

  // The same model without adapters or gradients: a LoRA base, or DPO's reference.
  ModelConfig Frozen() const {
    ModelConfig frozen = *this;
    frozen.shape.lora.reset();
    frozen.inference_only = true;
    frozen.draws_weights = false;
    return frozen;
  }

  // The key of the job's random numbers for one purpose, such as "dropout".
  layout::RandomKey Key(std::string_view purpose) const {
    return layout::RandomKey{seed}.With(purpose);
  }
};

}  // namespace ballast
