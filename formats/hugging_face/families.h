#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/hugging_face/rules.h"

namespace ballast::hugging_face {

// The names of a family's modules in transformers. A layer's modules are named relative to that
// layer. Adjacent modules with the same name are fused into one tensor, as GPT-2's c_attn is.
struct Names {
  struct Mlp {
    std::string_view gate, up, down;
  };

  // It precedes every name but lm_head. A folder may leave it out.
  std::string_view prefix = "model.";
  std::string_view embedding = "embed_tokens";
  std::string_view positions;
  std::string_view final_norm = "norm";
  std::string_view layers = "layers";
  std::string_view attention_norm = "input_layernorm";
  std::string_view query = "self_attn.q_proj";
  std::string_view key = "self_attn.k_proj";
  std::string_view value = "self_attn.v_proj";
  std::string_view attention_output = "self_attn.o_proj";
  std::string_view attention_output_norm;
  std::string_view mlp_norm = "post_attention_layernorm";
  std::string_view mlp_output_norm;
  Mlp mlp = {"gate_proj", "up_proj", "down_proj"};
  std::string_view moe_block = "mlp";
  std::string_view router = "gate";
  Mlp expert = mlp;
  std::string_view shared_expert;
  std::string_view shared_expert_gate;
  bool is_transposed = false;  // A layer's matrices are [in, out], as in GPT-2's Conv1D.
  // As in GPT-OSS, a layer's experts are [experts, in, out] tensors with biases, in which the
  // gate's and the up matrix's outputs alternate.
  bool packs_experts = false;
};

// One `model_type` of transformers, and how its config.json maps to flags.
struct Family {
  std::string_view name;
  std::string_view model_type;
  std::string_view model_class;
  std::vector<Setting> flags;  // Every model of the family has these, unless a rule clears them.
  std::vector<Key> keys;
  std::vector<const Rule*> rules;
  std::string_view defaults;  // A JSON object with transformers' defaults.
  std::string_view fixed;     // A JSON object with the keys of which Ballast supports one value.
  std::vector<Key> dropout_keys = {{"attention_dropout", "attention-dropout", Key::kReal}};
  // Each pair is another name for a key, and the name that this row uses.
  std::vector<std::pair<std::string_view, std::string_view>> aliases;
  Names names;
};

// All supported families. An export takes the first one that fits the model.
std::span<const Family> Families();

}  // namespace ballast::hugging_face
