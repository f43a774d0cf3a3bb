#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ballast::layout {

enum class NormKind { kLayerNorm, kRmsNorm };
// The gated ones come last.
enum class Activation { kGelu, kGeluTanh, kSquaredRelu, kSwiglu, kGeglu, kGegluTanh, kQuickGeglu };

// How many columns an MLP's fc1 yields for each of the activation's outputs. A gated one takes two.
constexpr int InputsPerOutput(Activation activation) {
  return activation >= Activation::kSwiglu ? 2 : 1;
}

// `kQuickGeglu` has x sigmoid(kQuickGeluFactor x).
inline constexpr float kQuickGeluFactor = 1.702F;

// A gated activation is f(min(gate, clamp)) * (up, clamped on both sides, + offset).
struct ActivationSpec {
  Activation kind = Activation::kGelu;
  float clamp = std::numeric_limits<float>::infinity();
  float offset = 0;
};

// A sink is one more logit in the softmax of each attention head. It has no value vector.
enum class Sinks { kNone, kZero, kLearnt };

// The sizes of multi-head latent attention (MLA). The first `qk_nope_head_dim` dimensions of a key
// head come from the latent and get no RoPE. The rest get RoPE, and all heads share them.
struct LatentAttention {
  int64_t q_lora_rank = 0;  // 0 projects the queries directly.
  int64_t kv_lora_rank = 0;
  int64_t qk_nope_head_dim = 0;
  int64_t v_head_dim = 0;
};

// Low-rank adaptation. Every weight is frozen, and each targeted matrix W acts as W + scale * B A,
// with A of shape [rank, in] and B of shape [out, rank].
struct Lora {
  int64_t rank = 0;
  double scale = 1;
  // Kinds of matrix: logical names without a layer's or an expert's number, such as
  // "attention.query" or "experts.down". A fused one, "attention.qkv" or any "fc1", gives all its
  // parts one A, as Megatron does.
  std::set<std::string> targets;
  int64_t expert_fc1_rank = 0;  // If it is above 0, it replaces `rank` for "experts.fc1".
};

// A GPT model's architecture, independent of how it is spread over ranks.
struct ModelShape {
  int layers = 0;  // It includes `prediction_layers`.
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;  // Megatron's `--num-query-groups`.
  int64_t head_dim = 0;         // The size of a query or key head.
  int64_t ffn = 0;              // The hidden size of a dense MLP.
  int experts = 0;              // The routed experts in each MoE layer, or 0 for a dense model.
  int64_t expert_ffn = 0;       // The hidden size of a routed expert.
  int top_k = 0;
  int64_t vocabulary = 0;  // It includes the padding rows.
  // The number of learned position embeddings, which may be 0.
  int64_t max_position_embeddings = 0;
  bool tied_output = false;  // The output layer shares the word embeddings' weight.
  NormKind norm = NormKind::kLayerNorm;
  Activation activation = Activation::kGelu;
  bool qk_norm = false;
  bool rotary = false;  // Queries and keys get RoPE.
  bool linear_bias = false;
  bool qkv_bias = false;
  std::set<int> dense_layers;         // The layers of an MoE model, from 0, that have a dense MLP.
  int64_t shared_ffn = 0;             // The hidden size of the shared expert, or 0 for none.
  bool shared_gate = false;           // A sigmoid gate scales the shared expert's output.
  bool expert_bias = false;           // Routers have a bias for aux-loss-free load balancing.
  bool qk_norm_across_heads = false;  // The QK norm spans all heads, and not each by itself.
  std::optional<LatentAttention> latent;
  std::optional<Lora> lora;
  int64_t window = 0;  // The keys that a query sees in `windowed_layers`, its own included.
  std::set<int> windowed_layers;
  Sinks sinks = Sinks::kNone;
  bool output_gate = false;     // A sigmoid gate scales attention's output.
  bool branch_norms = false;    // Attention's and the MLP's outputs are normalized too.
  bool gains_less_one = false;  // A norm multiplies by 1 plus its weight.
  // The last layers are the modules of multi-token prediction, and follow the final norm.
  int prediction_layers = 0;

  int main_layers() const { return layers - prediction_layers; }
  // It is 0 for a layer without a window.
  int64_t WindowOf(int layer) const { return windowed_layers.contains(layer) ? window : 0; }
  // Whether the model's end reads the word embeddings too, so that the last stage needs them.
  bool shares_embedding() const { return tied_output || prediction_layers > 0; }
  int64_t value_head_dim() const { return latent ? latent->v_head_dim : head_dim; }
  bool has_experts() const { return experts > 0; }
  bool IsMoeLayer(int layer) const { return has_experts() && !dense_layers.contains(layer); }

  // The MoE layers, in ascending order.
  std::vector<int> MoeLayers() const {
    std::vector<int> found;
    for (int layer = 0; layer < layers; ++layer) {
      if (IsMoeLayer(layer)) found.push_back(layer);
    }
    return found;
  }
};

}  // namespace ballast::layout
