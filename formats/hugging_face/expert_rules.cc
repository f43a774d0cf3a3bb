#include <algorithm>
#include <array>

#include "formats/hugging_face/rules.h"

namespace ballast::hugging_face {
namespace {

constexpr std::string_view kSharedFlag = "moe-shared-expert-intermediate-size";
constexpr std::array<Key, 2> kGroups = {{
    {"n_group", "moe-router-num-groups"},
    {"topk_group", "moe-router-group-topk"},
}};

void ReadListedDenseLayers(Config& config, Architecture& model) {
  const int64_t step = config.Integer("decoder_sparse_step");
  if (step < 1) {
    config.Refuse("decoder_sparse_step", "which is out of range. Make it at least 1.");
    return;
  }
  const std::vector<int64_t> listed = config.Integers("mlp_only_layers");
  for (int layer = 0; layer < model.flags.num_layers(); ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::find(listed, layer) != listed.end()) {
      model.dense_layers.insert(layer);
    }
  }
}

void WriteListedDenseLayers(const Architecture& model, Config& config) {
  config.Set("mlp_only_layers",
             std::vector<int64_t>(model.dense_layers.begin(), model.dense_layers.end()));
}

void ReadLeadingDenseLayers(Config& config, Architecture& model) {
  const int64_t dense = config.Integer("first_k_dense_replace");
  for (int layer = 0; layer < dense && layer < model.flags.num_layers(); ++layer) {
    model.dense_layers.insert(layer);
  }
}

void WriteLeadingDenseLayers(const Architecture& model, Config& config) {
  int dense = 0;
  while (dense < model.flags.num_layers() && !model.IsMoeLayer(dense)) ++dense;
  config.Set("first_k_dense_replace", dense);
}

// The published models of these families have a shared expert, so a model without one gets one
// whose weights are zeros.
int SharedWidthToWrite(const Architecture& model) {
  return model.flags.has_moe_shared_expert_intermediate_size()
             ? model.flags.moe_shared_expert_intermediate_size()
             : model.flags.moe_ffn_hidden_size();
}

void ReadGatedSharedExpert(Config& config, Architecture& model) {
  const Key width = {"shared_expert_intermediate_size", kSharedFlag};
  if (config.Integer(width.name) != 0) ReadKeys({&width, 1}, config, model.flags);
  model.flags.set_moe_shared_expert_gate(true);
}

void WriteGatedSharedExpert(const Architecture& model, Config& config) {
  config.Set("shared_expert_intermediate_size", SharedWidthToWrite(model));
}

void ReadCountedSharedExperts(Config& config, Architecture& model) {
  if (!config.Has("n_shared_experts")) return;
  const int64_t width = config.Integer("n_shared_experts") * model.flags.moe_ffn_hidden_size();
  if (width < 0 || static_cast<double>(width) > JobFlag(kSharedFlag).options().max()) {
    config.Refuse("n_shared_experts", "which is out of range. Correct it.");
  } else if (width > 0) {
    model.flags.set_moe_shared_expert_intermediate_size(static_cast<int32_t>(width));
  }
}

void WriteCountedSharedExperts(const Architecture& model, Config& config) {
  config.Set("n_shared_experts",
             SharedWidthToWrite(model) / std::max(1, model.flags.moe_ffn_hidden_size()));
}

void WriteGroups(const Architecture& model, Config& config) {
  for (const Key& key : kGroups) config.Set(key.name, 1);
  WriteKeys(kGroups, model.flags, config);
}

void ReadGreedyRouter(Config& config, Architecture& model) {
  const std::string method = config.Text("topk_method");
  if (method == "group_limited_greedy") {
    ReadKeys(kGroups, config, model.flags);
    model.flags.set_moe_router_group_score_experts(1);
  } else if (method != "greedy") {
    config.Refuse("topk_method", "which this family lacks. Use greedy or group_limited_greedy.");
  }
}

void WriteGreedyRouter(const Architecture& model, Config& config) {
  config.Set("topk_method",
             model.flags.has_moe_router_group_topk() ? "group_limited_greedy" : "greedy");
  WriteGroups(model, config);
}

void ReadExpertBiasRouter(Config& config, Architecture& model) {
  ReadKeys(kGroups, config, model.flags);
  model.flags.set_moe_router_group_score_experts(2);
  if (config.Switch("norm_topk_prob") == (model.flags.moe_router_topk() > 1)) return;
  config.Refuse("norm_topk_prob",
                "and Ballast normalizes sigmoid scores exactly if a token has several experts. "
                "Use another model.");
}

void WriteExpertBiasRouter(const Architecture& model, Config& config) {
  config.Set("norm_topk_prob", model.flags.moe_router_topk() > 1);
  WriteGroups(model, config);
}

}  // namespace

const Rule kListedDenseLayers = {ReadListedDenseLayers, WriteListedDenseLayers};
const Rule kLeadingDenseLayers = {ReadLeadingDenseLayers, WriteLeadingDenseLayers};
const Rule kGatedSharedExpert = {ReadGatedSharedExpert, WriteGatedSharedExpert};
const Rule kCountedSharedExperts = {ReadCountedSharedExperts, WriteCountedSharedExperts};
const Rule kGreedyRouter = {ReadGreedyRouter, WriteGreedyRouter};
const Rule kExpertBiasRouter = {ReadExpertBiasRouter, WriteExpertBiasRouter};

}  // namespace ballast::hugging_face
