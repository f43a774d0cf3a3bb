#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace ballast::layout {

enum class NormKind { kLayerNorm, kRmsNorm };
enum class Activation { kGelu, kGeluTanh, kSwiglu };

// Columns that the first MLP matrix produces for each of the activation's outputs.
constexpr int InputsPerOutput(Activation activation) {
  return activation == Activation::kSwiglu ? 2 : 1;
}

// DeepSeek's attention. A head's first `qk_nope_head_dim` are made from the latent and do not turn;
// the rest of a key is shared by all heads.
struct LatentAttention {
  int64_t q_lora_rank = 0;  // 0 projects the queries directly.
  int64_t kv_lora_rank = 0;
  int64_t qk_nope_head_dim = 0;
  int64_t v_head_dim = 0;
};

// A GPT model's architecture, independent of how it is spread over ranks.
struct ModelShape {
  int layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_dim = 0;
  int64_t ffn = 0;
  int experts = 0;  // 0 is a dense model.
  int64_t expert_ffn = 0;
  int top_k = 0;
  int64_t vocabulary = 0;     // With padding.
  int64_t position_rows = 0;  // 0 has no learned positions.
  bool tied_output = false;
  NormKind norm = NormKind::kLayerNorm;
  Activation activation = Activation::kGelu;
  bool qk_norm = false;
  bool rotary = false;
  bool linear_bias = false;
  bool qkv_bias = false;
  std::set<int> dense_layers;  // Of a model with experts: those that have none, from 0.
  int64_t shared_ffn = 0;      // 0 has no shared expert.
  bool shared_gate = false;
  bool expert_bias = false;  // A router's bias that steers its choice and has no gradient.
  bool qk_norm_across_heads = false;
  std::optional<LatentAttention> latent;

  int64_t value_head_dim() const { return latent ? latent->v_head_dim : head_dim; }
  bool has_experts() const { return experts > 0; }
  bool HasExperts(int layer) const { return has_experts() && !dense_layers.contains(layer); }

  std::vector<int> ExpertLayers() const {
    std::vector<int> found;
    for (int layer = 0; layer < layers; ++layer) {
      if (HasExperts(layer)) found.push_back(layer);
    }
    return found;
  }
};

}  // namespace ballast::layout
