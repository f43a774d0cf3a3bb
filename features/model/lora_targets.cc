#include "features/model/lora_targets.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "features/model/layers.h"
#include "plan/model_flags.h"

namespace ballast::features {

namespace {

using Kinds = std::set<std::string>;

// Each row is some names, and the kinds that they stand for. A `*` is each kind of MLP.
constexpr std::pair<std::string_view, std::string_view> kMeanings[] = {
    {"linear_qkv query_key_value c_attn", "attention.qkv"},
    {"linear_proj dense o_proj", "attention.output"},
    {"linear_fc1 dense_h_to_4h", "*.fc1"},
    {"linear_fc2 dense_4h_to_h down_proj", "*.down"},
    {"q_proj q_b_proj linear_q_proj linear_q_up_proj linear_qb", "attention.query"},
    {"k_proj", "attention.key"},
    {"v_proj", "attention.value"},
    {"q_a_proj linear_q_down_proj", "attention.query_down"},
    {"kv_a_proj_with_mqa linear_kv_down_proj", "attention.key_value_down"},
    {"kv_b_proj linear_kv_up_proj linear_kvb", "attention.key_value"},
    {"gate_proj", "*.gate"},
    {"up_proj c_fc", "*.up"},
    {"c_proj", "attention.output *.down"},
    {"w1", "experts.gate"},
    {"w2", "experts.down"},
    {"w3", "experts.up"},
    {"gate_up_proj", "experts.fc1"},
    {"router gate", "router"},
    {"shared_expert_gate", "shared_expert_gate"},
    {"output_layer lm_head", "output"},
};

// The kinds in a row's second column.
Kinds Expand(std::string_view list) {
  Kinds kinds;
  for (const std::string_view kind : absl::StrSplit(list, ' ')) {
    for (const char* mlp : {"mlp", "experts", "shared_expert"})
      kinds.insert(absl::StrReplaceAll(kind, {{"*", mlp}}));
  }
  return kinds;
}

Kinds KindsInModel(const v1::Args& args) {
  Kinds kinds =
      Expand(args.multi_latent_attention()
                 ? "attention.output attention.query attention.key_value_down attention.key_value"
                 : "attention.output attention.qkv attention.query attention.key attention.value");
  if (args.multi_latent_attention() && args.q_lora_rank() > 0) kinds.insert("attention.query_down");
  if (args.attention_output_gate()) kinds.insert("attention.gate");
  const auto add_mlp = [&](const std::string& name) {
    kinds.insert({name + ".fc1", name + ".up", name + ".down"});
    if (plan::HasGatedMlp(args)) kinds.insert(name + ".gate");
  };
  const std::vector<LayerKind> layers = LayerKinds(args);
  if (std::ranges::count(layers, LayerKind::kDense) > 0) add_mlp("mlp");
  if (std::ranges::count(layers, LayerKind::kExperts) > 0) {
    add_mlp("experts");
    kinds.insert("router");
    if (args.moe_shared_expert_intermediate_size() > 0) add_mlp("shared_expert");
    if (args.moe_shared_expert_intermediate_size() > 0 && args.moe_shared_expert_gate())
      kinds.insert("shared_expert_gate");
  }
  // Merging an adapter into a tied output layer would change the embedding too.
  if (args.untie_embeddings_and_output_weights()) kinds.insert("output");
  return kinds;
}

// It is empty for an unknown name. Ballast's own names for the kinds are known too.
Kinds KindsNamed(std::string_view name, const v1::Args& args) {
  if (name == "all-linear") {
    // As in PEFT, GPT-2's c_attn is one layer, and the output layer and routers are left out.
    const bool is_fused =
        args.position_embedding_type() == "learned_absolute" && !args.multi_latent_attention();
    return Expand(
        absl::StrCat(is_fused ? "attention.qkv" : "attention.query attention.key attention.value",
                     " attention.query_down attention.key_value_down attention.key_value "
                     "attention.output attention.gate *.gate *.up *.down shared_expert_gate"));
  }
  // MindSpeed-LLM fuses the two projections that take latent attention's input.
  if (name == "linear_qkv" && args.multi_latent_attention())
    return {"attention.key_value_down",
            args.q_lora_rank() > 0 ? "attention.query_down" : "attention.query"};
  for (const auto& [names, list] : kMeanings) {
    const std::vector<std::string_view> words = absl::StrSplit(names, ' ');
    if (std::ranges::count(words, name) > 0) return Expand(list);
    if (Expand(list).contains(std::string(name))) return {std::string(name)};
  }
  return {};
}

// A fused matrix's adapter covers its parts.
void DropCoveredParts(Kinds& kinds) {
  for (const std::string& kind : Kinds(kinds)) {
    const std::string block = kind.substr(0, kind.find('.'));
    if (!kind.ends_with(".qkv") && !kind.ends_with(".fc1")) continue;
    for (const char* part : {".query", ".key", ".value", ".gate", ".up"}) kinds.erase(block + part);
  }
}

}  // namespace

std::string LoraTargets::Text() const {
  return absl::StrJoin(kinds, " ", [this](std::string* out, const std::string& kind) {
    *out += kind == "experts.fc1" && expert_fc1_rank > 0 ? absl::StrCat(kind, ":", expert_fc1_rank)
                                                         : kind;
  });
}

LoraTargets LoraTargetsOf(const v1::Args& args) {
  constexpr int kMaxRank = 8192;
  const Kinds in_model = KindsInModel(args);
  LoraTargets targets;
  for (const std::string_view word :
       std::vector<std::string>(absl::StrSplit(absl::StrJoin(args.lora_target_modules(), " "),
                                               absl::ByAnyChar(", "), absl::SkipEmpty()))) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(word, absl::MaxSplits(':', 1));
    Kinds kinds = KindsNamed(parts.first, args);
    int rank = 0;
    const bool has_rank = kinds == Kinds{"experts.fc1"} && absl::SimpleAtoi(parts.second, &rank) &&
                          rank > 0 && rank <= kMaxRank;
    if (kinds.empty() || (absl::StrContains(word, ':') && !has_rank)) {
      targets.unknown.emplace_back(word);
      continue;
    }
    std::erase_if(kinds, [&in_model](const std::string& kind) { return !in_model.contains(kind); });
    if (kinds.empty()) targets.absent.emplace_back(word);
    if (has_rank && !kinds.empty() && rank != args.lora_r()) targets.expert_fc1_rank = rank;
    targets.kinds.merge(kinds);
  }
  DropCoveredParts(targets.kinds);
  return targets;
}

std::vector<std::string> LoraTargetNames() {
  std::vector<std::string> all = {"all-linear"};
  for (const auto& [names, list] : kMeanings) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) all.emplace_back(name);
  }
  return all;
}

}  // namespace ballast::features
