#pragma once

#include <cstdint>

namespace ballast::layout {

enum class NormKind { kLayerNorm, kRmsNorm };
enum class Activation { kGelu, kGeluTanh, kSwiglu };

// Columns that the first MLP matrix produces for each of the activation's outputs.
constexpr int InputsPerOutput(Activation activation) {
  return activation == Activation::kSwiglu ? 2 : 1;
}

// A GPT model's architecture, independent of how it is spread over ranks.
struct ModelShape {
  int layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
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

  bool has_experts() const { return experts > 0; }
};

}  // namespace ballast::layout
