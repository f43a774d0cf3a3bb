// MindSpeed-LLM's balancing types also choose how experts are picked and weighed, and each reads
// only some of the router's flags.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/flags.h"
#include "features/flags/aliases.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

constexpr const char* kBalancingType = "moe-router-load-balancing-type";
constexpr const char* kNormTopkProb = "norm-topk-prob";
constexpr const char* kPreSoftmax = "moe-router-pre-softmax";
constexpr const char* kTopkScalingFactor = "moe-router-topk-scaling-factor";
constexpr const char* kNumGroupsTarget = "moe-router-num-groups";
constexpr const char* kGroupTopkTarget = "moe-router-group-topk";
constexpr const char* kCapacity = "moe-expert-capacity-factor";

// Clears the declared flags that have no effect in MindSpeed-LLM under `cause`, and would have one
// here.
void DropUnreadFlags(const std::string& cause, const FlagNames& unread, OtherArgs& other) {
  FlagNames dropped;
  for (const std::string& name : unread) {
    const Flag flag = *FindFlag(v1::Args::descriptor(), name);
    if (flag.Text(other.args()) != flag.Text(v1::Args::default_instance())) dropped.push_back(name);
    flag.Clear(other.args());
  }
  if (dropped.empty()) return;
  const std::string message = absl::StrFormat(
      "Under %s, MindSpeed-LLM's router is not affected by --%s, and so neither is Ballast's. "
      "Remove %s.",
      other.Shown(cause), absl::StrJoin(dropped, " or --"), dropped.size() > 1 ? "them" : "that");
  dropped.push_back(cause);
  other.job().Warning(dropped, message);
}

// softmax_topk, pai_megatron_aux_loss and group_limited_greedy all take the softmax over every
// expert. Renormalizing the chosen ones' weights makes that the softmax over those alone, which is
// the declared default.
void ApplySoftmaxBalancingType(const std::string& loss, bool renormalized, FlagNames unread,
                               OtherArgs& other) {
  unread.insert(unread.end(), {"moe-router-score-function", kCapacity});
  if (other.Value(kBalancingType) == "softmax_topk" && plan::FollowsMegatron(other.args())) {
    other.job().AllowBiasOnSoftmax();
  } else {
    unread.emplace_back("moe-router-enable-expert-bias");
  }
  if (renormalized) unread.emplace_back(kPreSoftmax);
  DropUnreadFlags(kBalancingType, unread, other);
  other.ApplyAlias(kBalancingType, kBalancingType, loss);
  other.ApplyAlias(renormalized ? kNormTopkProb : kBalancingType, kPreSoftmax,
                   renormalized ? "false" : "true");
}

// This is DeepSeek-V2's routing. A group's score is that of its best expert, and weights are
// renormalized or scaled, not both.
void ApplyGroupLimitedGreedy(bool normalize, bool per_sequence, OtherArgs& other) {
  const v1::Args& args = other.args();
  if (!args.has_moe_router_group_topk()) {
    other.Refuse(kBalancingType, {kGroupTopkTarget},
                 "limits a token to some groups of experts. Add --moe-router-group-topk.");
    return;
  }
  const bool renormalized = normalize && args.moe_router_topk() > 1;
  ApplySoftmaxBalancingType(per_sequence ? "seq_aux_loss" : "aux_loss", renormalized,
                            renormalized ? FlagNames{kTopkScalingFactor} : FlagNames{}, other);
  if (per_sequence) other.ApplyAlias("seq-aux", kBalancingType, "seq_aux_loss");
  other.ApplyAlias(kBalancingType, "moe-router-group-score-experts", "1");
  if (!args.has_moe_router_num_groups()) {
    other.ApplyAlias(kBalancingType, kNumGroupsTarget,
                     absl::StrCat(args.expert_model_parallel_size()));
  }
}

// Under aux_loss, MindSpeed-LLM applies --norm-topk-prob last, after scaling and token dropping.
void ApplyNormTopkProb(OtherArgs& other) {
  const v1::Args& args = other.args();
  const bool sigmoid = args.moe_router_score_function() == "sigmoid";
  const bool sums_groups = args.has_moe_router_group_topk() && args.moe_router_pre_softmax();
  const char* obstacle = nullptr;
  if (sums_groups && !sigmoid) obstacle = kGroupTopkTarget;
  if (sigmoid && args.moe_router_topk() == 1) obstacle = "moe-router-topk";
  if (args.has_moe_expert_capacity_factor()) obstacle = kCapacity;
  if (obstacle != nullptr) {
    other.Refuse(kNormTopkProb, {obstacle},
                 absl::StrFormat("with this --%s renormalizes the experts' weights in a way that "
                                 "Ballast does not support. Remove one of them.",
                                 obstacle));
    return;
  }
  DropUnreadFlags(kNormTopkProb, {kTopkScalingFactor, kPreSoftmax}, other);
}

void ApplyBalancingAliases(OtherArgs& other) {
  v1::Args& args = other.args();
  const bool normalize = other.Switch(kNormTopkProb);
  const bool per_sequence = other.Switch("seq-aux");
  const std::string type = other.Has(kBalancingType) ? other.Value(kBalancingType)
                                                     : args.moe_router_load_balancing_type();
  if (type == "softmax_topk") {
    ApplySoftmaxBalancingType("none", normalize, {kNumGroupsTarget, kGroupTopkTarget}, other);
  } else if (type == "pai_megatron_aux_loss") {
    ApplySoftmaxBalancingType("aux_loss", false,
                              {kNumGroupsTarget, kGroupTopkTarget, kTopkScalingFactor}, other);
  } else if (type == "group_limited_greedy") {
    ApplyGroupLimitedGreedy(normalize, per_sequence, other);
  } else if (type == "aux_loss" && normalize) {
    ApplyNormTopkProb(other);
  } else if ((type == "none" || type == "noaux_tc") && per_sequence) {
    args.clear_moe_router_load_balancing_type();
    other.ApplyAlias("seq-aux", kBalancingType, "seq_aux_loss");
    if (other.Has(kBalancingType)) other.ApplyAlias(kBalancingType, kBalancingType, "seq_aux_loss");
  } else if (type == "noaux_tc") {
    other.ApplyAlias(kBalancingType, kBalancingType, "none");
  }
}

void ApplySharedExpertAlias(OtherArgs& other) {
  const std::optional<int64_t> count = other.Count("n-shared-experts");
  const v1::Args& args = other.args();
  if (!count) return;
  if (!args.has_moe_ffn_hidden_size() && !args.has_ffn_hidden_size()) {
    other.Refuse("n-shared-experts", {"moe-ffn-hidden-size"},
                 "counts in experts' widths, and the job gives none. Add --moe-ffn-hidden-size.");
    return;
  }
  const int64_t width =
      args.has_moe_ffn_hidden_size() ? args.moe_ffn_hidden_size() : args.ffn_hidden_size();
  // Clamping the count avoids an overflow, and still leaves the product out of the flag's range.
  other.ApplyAlias("n-shared-experts", "moe-shared-expert-intermediate-size",
                   absl::StrCat(std::min<int64_t>(*count, INT32_MAX) * width));
}

}  // namespace

void ApplyRouterAliases(OtherArgs& other) {
  if (other.Has("moe-layer-freq")) other.ApplyAlias("moe-layer-freq", "moe-layer-freq", "1");
  ApplyBalancingAliases(other);
  ApplySharedExpertAlias(other);
}

}  // namespace ballast::features
