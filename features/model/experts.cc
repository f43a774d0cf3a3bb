#include "features/model/experts.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/model/layer_pattern.h"
#include "features/model/layers.h"
#include "layout/range.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

// Each expert has tensors of its own, whose bookkeeping must stay small and quick.
constexpr int64_t kMaxExpertsInModel = 1 << 17;

constexpr const char* kNumGroups = "moe-router-num-groups";
constexpr const char* kGroupTopk = "moe-router-group-topk";
constexpr const char* kGroupScore = "moe-router-group-score-experts";
constexpr const char* kExpertBias = "moe-router-enable-expert-bias";

bool IsSigmoid(const v1::Args& args) { return args.moe_router_score_function() == "sigmoid"; }

void CheckExpertCounts(Job& job) {
  const v1::Args& args = job.args();
  const int experts = args.num_experts();
  if (args.moe_router_topk() > experts) {
    job.Error({"moe-router-topk", "num-experts"},
              absl::StrFormat("--moe-router-topk %d is above --num-experts %d. Make it at most %d.",
                              args.moe_router_topk(), experts, experts));
  }
  if (int64_t{experts} * args.num_layers() > kMaxExpertsInModel) {
    job.Error({"num-experts", "num-layers"},
              absl::StrFormat("The model has %d experts in all, and the limit is %d. Lower "
                              "--num-experts or --num-layers.",
                              int64_t{experts} * args.num_layers(), kMaxExpertsInModel));
  }
  if (const auto pattern = ParseLayerPattern(args.moe_layer_freq(), args.num_layers());
      !pattern.ok()) {
    job.Error({"moe-layer-freq", "num-layers"},
              absl::StrFormat("--moe-layer-freq %s %s", Quoted(args.moe_layer_freq()),
                              pattern.status().message()));
  } else if (std::ranges::count(LayerKinds(args), LayerKind::kExperts) == 0) {
    job.Error({"first-k-dense-replace", "num-layers"},
              "--first-k-dense-replace or --noop-layers leaves no layer with experts. Lower it, or "
              "remove --num-experts for a dense model.");
  }
}

void CheckRouterScores(Job& job) {
  const v1::Args& args = job.args();
  if (!job.Usable({"moe-router-score-function"})) return;
  if (args.moe_router_topk() == 1 && !IsSigmoid(args)) {
    job.Requires("moe-router-topk", "moe-router-pre-softmax",
                 "a softmax over one expert is always 1, so the router would not learn");
  }
  job.WarnIfIdle({"moe-router-pre-softmax"}, !IsSigmoid(args), "moe-router-score-function",
                 "softmax");
  const bool is_allowed =
      job.allows_bias_on_softmax() || job.facts().model().moe_router_enable_expert_bias();
  if (args.moe_router_enable_expert_bias() && !IsSigmoid(args) && !is_allowed) {
    job.Error({kExpertBias, "moe-router-score-function"},
              "--moe-router-enable-expert-bias is defined for sigmoid scores alone. Add "
              "--moe-router-score-function sigmoid, or remove the switch.");
  }
}

void CheckGroupLimitedRouting(Job& job) {
  const v1::Args& args = job.args();
  job.Requires(kGroupTopk, kNumGroups, "it chooses among those groups");
  job.WarnIfIdle({kNumGroups, kGroupScore}, args.has_moe_router_group_topk(), kGroupTopk);
  if (!args.has_moe_router_num_groups() || !args.has_moe_router_group_topk()) return;
  const int groups = args.moe_router_num_groups();
  const int kept = args.moe_router_group_topk();
  const int top_k = args.moe_router_topk();
  if (args.num_experts() % groups != 0) {
    job.Error({kNumGroups, "num-experts"},
              absl::StrFormat("--num-experts %d is not a multiple of --%s %d. Choose a number of "
                              "groups that divides %d.",
                              args.num_experts(), kNumGroups, groups, args.num_experts()));
  } else if (kept > groups) {
    job.Error({kGroupTopk, kNumGroups},
              absl::StrFormat("--%s %d is above --%s %d. Make it at most %d.", kGroupTopk, kept,
                              kNumGroups, groups, groups));
  } else if (args.moe_router_group_score_experts() > args.num_experts() / groups) {
    job.Error({kGroupScore, kNumGroups},
              absl::StrFormat("--%s %d is more than a group's %d experts. Lower it.", kGroupScore,
                              args.moe_router_group_score_experts(), args.num_experts() / groups));
  } else if (kept > top_k && !args.has_moe_router_group_score_experts()) {
    job.Error({kGroupTopk, "moe-router-topk"},
              absl::StrFormat("--%s %d is above --moe-router-topk %d, so every group would score "
                              "0. Make it at most %d.",
                              kGroupTopk, kept, top_k, top_k));
  } else if (const int size = args.num_experts() / groups;
             kept * size < top_k && top_k <= args.num_experts()) {
    job.Error({kGroupTopk, "moe-router-topk"},
              absl::StrFormat("--%s %d leaves a token %s, and --moe-router-topk is %d. Make it at "
                              "least %d.",
                              kGroupTopk, kept, Plural(kept * size, "expert"), top_k,
                              layout::CeilDiv(top_k, size)));
  }
}

void WarnOfIdleRouterFlags(Job& job) {
  const v1::Args& args = job.args();
  const std::string& balancing = args.moe_router_load_balancing_type();
  job.WarnIfIdle({"moe-aux-loss-coeff"}, args.moe_aux_loss_coeff() == 0 || balancing != "none",
                 "moe-router-load-balancing-type", "aux_loss");
  job.WarnIfIdle({"moe-router-load-balancing-type"},
                 balancing != "seq_aux_loss" || args.moe_aux_loss_coeff() > 0, "moe-aux-loss-coeff",
                 "above 0");
  job.WarnIfIdle({"moe-router-bias-update-rate"}, args.moe_router_enable_expert_bias(),
                 kExpertBias);
  job.WarnIfIdle({"moe-token-drop-policy"}, args.has_moe_expert_capacity_factor(),
                 "moe-expert-capacity-factor");
  job.WarnIfIdle({"moe-shared-expert-gate"}, args.has_moe_shared_expert_intermediate_size(),
                 "moe-shared-expert-intermediate-size");
}

v1::RouterPatch::Scores ScoresOf(const v1::Args& args) {
  if (IsSigmoid(args)) return v1::RouterPatch::SCORES_SIGMOID;
  return args.moe_router_pre_softmax() ? v1::RouterPatch::SCORES_PRE_SOFTMAX
                                       : v1::RouterPatch::SCORES_SOFTMAX;
}

}  // namespace

void CheckExperts(Job& job) {
  v1::Args& args = job.mutable_args();
  if (!args.has_num_experts()) {
    job.WarnIfIdle(
        {"moe-ffn-hidden-size", "moe-router-topk", "moe-router-pre-softmax",
         "moe-router-load-balancing-type", "moe-aux-loss-coeff", "moe-z-loss-coeff",
         "moe-router-score-function", kExpertBias, "moe-router-bias-update-rate", kNumGroups,
         kGroupTopk, "moe-router-topk-scaling-factor", "moe-expert-capacity-factor",
         "moe-token-drop-policy", "moe-shared-expert-intermediate-size", "moe-shared-expert-gate",
         "moe-layer-freq", "fix-router", kGroupScore},
        false, "num-experts");
    if (args.expert_model_parallel_size() > 1) {
      job.Requires("expert-model-parallel-size", "num-experts", "the model is dense");
    }
    return;
  }
  if (!args.has_moe_ffn_hidden_size() && args.has_ffn_hidden_size()) {
    args.set_moe_ffn_hidden_size(args.ffn_hidden_size());
  }
  CheckExpertCounts(job);
  CheckRouterScores(job);
  CheckGroupLimitedRouting(job);
  WarnOfIdleRouterFlags(job);
}

void DescribeExperts(const v1::Args& args, v1::LayerSpecPatch& spec, v1::RouterPatch& router) {
  std::vector<LayerKind> kinds = LayerKinds(args);
  std::erase(kinds, LayerKind::kEmpty);
  // A prediction module's layer is of the same kind as the last.
  if (!kinds.empty()) kinds.resize(kinds.size() + args.mtp_num_layers(), kinds.back());
  for (int layer = 0; const LayerKind kind : kinds) {
    ++layer;
    if (kind == LayerKind::kDense) spec.add_dense_layers(layer);
  }
  spec.set_shared_expert_width(args.moe_shared_expert_intermediate_size());
  spec.set_shared_expert_gate(spec.shared_expert_width() > 0 && args.moe_shared_expert_gate());

  router.set_scores(ScoresOf(args));
  router.set_scaling_factor(args.moe_router_topk_scaling_factor());
  if (args.moe_router_enable_expert_bias()) {
    router.set_bias_update_rate(args.moe_router_bias_update_rate());
  }
  if (args.has_moe_router_group_topk()) {
    router.set_groups(args.moe_router_num_groups());
    router.set_groups_kept(args.moe_router_group_topk());
    router.set_group_score_experts(args.moe_router_group_score_experts());
  }
  router.set_in_turn(args.fix_router());
  const std::string& balancing = args.moe_router_load_balancing_type();
  router.set_aux_loss_weight(balancing == "none" ? 0 : args.moe_aux_loss_coeff());
  router.set_aux_loss_per_sequence(balancing == "seq_aux_loss");
  router.set_z_loss_weight(args.moe_z_loss_coeff());
  router.set_capacity_factor(args.moe_expert_capacity_factor());
  router.set_drop_by_position(args.moe_token_drop_policy() == "position");
  router.set_position_major(router.drop_by_position() && plan::FollowsMegatron(args));
}

}  // namespace ballast::features
