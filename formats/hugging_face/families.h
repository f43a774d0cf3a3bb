#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/hugging_face/rules.h"

namespace ballast::hugging_face {

// A family's modules. Those of a layer count from it, and adjacent ones of one name are one tensor.
struct Names {
  struct Mlp {
    std::string_view gate, up, down;
  };

  std::string_view prefix = "model.";  // Of all but the output layer. A folder may leave it out.
  std::string_view embedding = "embed_tokens";
  std::string_view positions;
  std::string_view final_norm = "norm";
  std::string_view layers = "layers";
  std::string_view attention_norm = "input_layernorm";
  std::string_view query = "self_attn.q_proj";
  std::string_view key = "self_attn.k_proj";
  std::string_view value = "self_attn.v_proj";
  std::string_view attention_output = "self_attn.o_proj";
  std::string_view mlp_norm = "post_attention_layernorm";
  Mlp mlp = {"gate_proj", "up_proj", "down_proj"};
  std::string_view mixture = "mlp";
  Mlp expert = mlp;
  std::string_view shared_expert;
  std::string_view shared_expert_gate;
  bool is_transposed = false;  // A layer's matrices are [inputs, outputs].
};

struct Family {
  std::string_view name;
  std::string_view model_type;
  std::string_view model_class;
  std::vector<Setting> flags;  // That it always has, unless a rule clears them.
  std::vector<Key> keys;
  std::vector<const Rule*> rules;
  // JSON objects: transformers' defaults, and the keys that Ballast has at one value only.
  std::string_view defaults;
  std::string_view fixed;
  std::vector<std::pair<std::string_view, std::string_view>> aliases;  // Another name, and ours.
  Names names;
};

// An export takes the first that fits.
std::span<const Family> Families();

}  // namespace ballast::hugging_face
