#include "formats/megatron/parameters.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace ballast::megatron {
namespace {

constexpr std::string_view kExpertModule = "slots.0.";

// Ballast's modules and Megatron's names for them, in which `$` is "weight" or "bias". Transformer
// Engine fuses a norm into the linear layer that follows it, and torch_dist gives the local layers
// those names too. The rows are in the order in which Megatron registers its parameters.
constexpr std::pair<std::string_view, std::string_view> kModuleNames[] = {
    {"embedding", "embedding.word_embeddings.$"},
    {"positions", "embedding.position_embeddings.$"},
    {"attention_norm", "input_layernorm.$"},
    {"attention.sinks", "self_attention.core_attention.softmax_offset"},
    {"attention.output", "self_attention.linear_proj.$"},
    {"attention_norm", "self_attention.linear_qkv.layer_norm_$"},
    {"attention.qkv", "self_attention.linear_qkv.$"},
    {"attention.query", "self_attention.linear_q_proj.$"},
    {"attention.query_down", "self_attention.linear_q_down_proj.$"},
    {"attention.query_norm", "self_attention.linear_q_up_proj.layer_norm_$"},
    {"attention.query", "self_attention.linear_q_up_proj.$"},
    {"attention.key_value_down", "self_attention.linear_kv_down_proj.$"},
    {"attention.key_norm", "self_attention.linear_kv_up_proj.layer_norm_$"},
    {"attention.key_value", "self_attention.linear_kv_up_proj.$"},
    {"attention.query_norm", "self_attention.q_layernorm.$"},
    {"attention.key_norm", "self_attention.k_layernorm.$"},
    {"attention.key_norm", "self_attention.kv_layernorm.$"},
    {"attention_output_norm", "post_attn_norm.$"},
    {"mlp_norm", "pre_mlp_layernorm.$"},
    {"mlp_norm", "mlp.linear_fc1.layer_norm_$"},
    {"mlp.fc1", "mlp.linear_fc1.$"},
    {"mlp.fc2", "mlp.linear_fc2.$"},
    {"router", "mlp.router.$"},
    {"slots.0.fc1", "linear_fc1.$"},
    {"slots.0.fc2", "linear_fc2.$"},
    {"shared_expert_gate", "mlp.shared_experts.gate_$"},
    {"shared_expert.fc1", "mlp.shared_experts.linear_fc1.$"},
    {"shared_expert.fc2", "mlp.shared_experts.linear_fc2.$"},
    {"mlp_output_norm", "post_mlp_layernorm.$"},
    {"embedding_norm", "enorm.$"},
    {"hidden_norm", "hnorm.$"},
    {"projection", "eh_proj.$"},
    {"prediction_norm", "final_layernorm.$"},
    {"final_norm", "decoder.final_layernorm.$"},
    {"output", "output_layer.$"},
};

// `local_name` is such as "attention.qkv.weight". A tensor that the table lacks keeps that name,
// under which it is reported as missing.
std::vector<Parameter::Name> NamesOf(std::string_view local_name) {
  const size_t dot = local_name.rfind('.');
  const std::string_view kind = local_name.substr(dot + 1);
  std::vector<Parameter::Name> names;
  for (int order = 0; const auto& [module, pattern] : kModuleNames) {
    if (module == local_name.substr(0, dot))
      names.push_back({absl::StrReplaceAll(pattern, {{"$", kind}}), order + (kind == "bias")});
    order += 2;
  }
  if (names.empty()) names.push_back({std::string(local_name)});
  return names;
}

// Ballast keeps each expert whole, and Megatron may split it like any other MLP.
layout::TensorSplit SplitOfExpert(std::string_view name) {
  if (absl::StrContains(name, "fc1")) return layout::TensorSplit::kColumnParallel;
  return name.ends_with("weight") ? layout::TensorSplit::kRowParallel
                                  : layout::TensorSplit::kReplicated;
}

std::vector<std::string> MtpPrefixes(int module, std::string_view name) {
  if (module < 0) return {};
  const std::string prefix = absl::StrCat("mtp.layers.", module, ".");
  for (const char* own : {"embedding_norm.", "hidden_norm.", "projection.", "prediction_norm."}) {
    if (name.starts_with(own)) return {prefix};
  }
  return {prefix + "transformer_layer.", prefix + "mtp_model_layer."};
}

void AddParameter(const layout::LocalTensor& tensor, Model& model) {
  const std::string_view name =
      absl::StripPrefix(tensor.name, absl::StrCat(layout::LayerName(tensor.layer), "."));
  const bool is_expert = name.starts_with(kExpertModule);
  Parameter parameter{.names = NamesOf(name),
                      .layer = tensor.layer,
                      .mtp_prefixes = MtpPrefixes(tensor.layer - model.shape.main_layers(), name),
                      .experts = is_expert ? model.shape.experts : 0,
                      .columns = tensor.columns(),
                      .is_matrix = tensor.is_matrix,
                      .is_gated = absl::StrContains(name, "fc1") && tensor.subtensors.size() == 2,
                      .split = is_expert ? SplitOfExpert(name) : tensor.split};
  for (const layout::Subtensor& part : tensor.subtensors) parameter.rows += part.logical_rows;
  const int64_t groups = name.starts_with("attention.qkv.") ? model.shape.key_value_heads : 1;
  // Attention's gate comes last in Ballast, and right after each group's queries in Megatron.
  std::vector<layout::Subtensor> parts = tensor.subtensors;
  if (parts.size() == 4) std::rotate(parts.begin() + 1, parts.end() - 1, parts.end());
  for (int64_t first = 0; const layout::Subtensor& part : parts) {
    const int64_t run = part.logical_rows / groups;
    model.logical[part.name] = {model.parameters.size(), part.logical_rows, first, run,
                                parameter.rows / groups};
    first += run;
  }
  model.parameters.push_back(std::move(parameter));
}

}  // namespace

std::vector<int64_t> Parameter::Shape(int64_t row_count, int64_t column_count) const {
  return is_matrix ? std::vector{row_count, column_count} : std::vector{row_count};
}

std::string Parameter::Shown(int expert) const {
  const std::string prefix = layer >= 0 ? absl::StrCat("decoder.layers.", layer, ".") : "";
  return absl::StrCat(mtp_prefixes.empty() ? prefix : mtp_prefixes.front(),
                      experts > 0 ? absl::StrCat("mlp.experts.", expert, ".") : "",
                      names.front().text);
}

Model::Model(layout::ModelShape model_shape) : shape(std::move(model_shape)) {
  for (const layout::LocalTensor& tensor : layout::ModelTensors(shape)) AddParameter(tensor, *this);
  for (const int layer : shape.expert_bias ? shape.MoeLayers() : std::vector<int>()) {
    AddParameter({.name = layout::ExpertBiasName(layer),
                  .subtensors = {{layout::ExpertBiasName(layer), 1, {}, {0, 1}, shape.experts}},
                  .is_matrix = false,
                  .layer = layer},
                 *this);
    parameters.back().is_trained = false;
  }
}

bool IsRedundant(std::string_view key, const layout::ModelShape& shape) {
  return absl::StrContains(key, "_extra_state") || key.ends_with(".inv_freq") ||
         key.ends_with(".local_tokens_per_expert") ||
         (shape.tied_output && key == "output_layer.weight") ||
         (shape.prediction_layers > 0 && key == "embedding.word_embeddings.weight");
}

}  // namespace ballast::megatron
