// MindSpeed-LLM's balancing types also choose how experts are picked and weighed, and each reads
// only some of the router's flags.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/flags.h"
#include "features/flags/aliases.h"

namespace ballast::features {
namespace {

constexpr const char* kType = "moe-router-load-balancing-type";
constexpr const char* kNormalize = "norm-topk-prob";
constexpr const char* kPreSoftmax = "moe-router-pre-softmax";
constexpr const char* kScale = "moe-router-topk-scaling-factor";
constexpr const char* kGroups = "moe-router-num-groups";
constexpr const char* kGroupsKept = "moe-router-group-topk";
constexpr const char* kCapacity = "moe-expert-capacity-factor";

// Clears the declared flags that have no effect upstream under `cause`, and would have one here.
void Drop(const std::string& cause, const FlagNames& unread, OtherArgs& other) {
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

// All three types take the softmax over every expert. Renormalizing the chosen ones' weights makes
// that the softmax over those alone, which is the declared default.
void SpellSoftmax(const std::string& loss, bool renormalized, FlagNames unread, OtherArgs& other) {
  unread.insert(unread.end(),
                {"moe-router-score-function", "moe-router-enable-expert-bias", kCapacity});
  if (renormalized) unread.emplace_back(kPreSoftmax);
  Drop(kType, unread, other);
  other.Spell(kType, kType, loss);
  other.Spell(renormalized ? kNormalize : kType, kPreSoftmax, renormalized ? "false" : "true");
}

// DeepSeek-V2's: a group scores its best expert, and weights are renormalized or scaled, not both.
void SpellGreedyGroups(bool normalize, bool per_sequence, OtherArgs& other) {
  const v1::Args& args = other.args();
  if (!args.has_moe_router_group_topk()) {
    other.Refuse(kType, {kGroupsKept},
                 "limits a token to some groups of experts. Add --moe-router-group-topk.");
    return;
  }
  const bool renormalized = normalize && args.moe_router_topk() > 1;
  SpellSoftmax(per_sequence ? "seq_aux_loss" : "aux_loss", renormalized,
               renormalized ? FlagNames{kScale} : FlagNames{}, other);
  if (per_sequence) other.Spell("seq-aux", kType, "seq_aux_loss");
  other.Spell(kType, "moe-router-group-score-experts", "1");
  if (!args.has_moe_router_num_groups()) {
    other.Spell(kType, kGroups, absl::StrCat(args.expert_model_parallel_size()));
  }
}

// Under aux_loss it comes last, after the scaling and the drops.
void SpellFinalNormalization(OtherArgs& other) {
  const v1::Args& args = other.args();
  const bool sigmoid = args.moe_router_score_function() == "sigmoid";
  const bool sums_groups = args.has_moe_router_group_topk() && args.moe_router_pre_softmax();
  const char* obstacle = nullptr;
  if (sums_groups && !sigmoid) obstacle = kGroupsKept;
  if (sigmoid && args.moe_router_topk() == 1) obstacle = "moe-router-topk";
  if (args.has_moe_expert_capacity_factor()) obstacle = kCapacity;
  if (obstacle != nullptr) {
    other.Refuse(kNormalize, {obstacle},
                 absl::StrFormat("with this --%s renormalizes the experts' weights in a way that "
                                 "Ballast does not support. Remove one of them.",
                                 obstacle));
    return;
  }
  Drop(kNormalize, {kScale, kPreSoftmax}, other);
}

void SpellBalancing(OtherArgs& other) {
  v1::Args& args = other.args();
  const bool normalize = other.Switch(kNormalize);
  const bool per_sequence = other.Switch("seq-aux");
  const std::string type =
      other.Has(kType) ? other.Value(kType) : args.moe_router_load_balancing_type();
  if (type == "softmax_topk") {
    SpellSoftmax("none", normalize, {kGroups, kGroupsKept}, other);
  } else if (type == "pai_megatron_aux_loss") {
    SpellSoftmax("aux_loss", false, {kGroups, kGroupsKept, kScale}, other);
  } else if (type == "group_limited_greedy") {
    SpellGreedyGroups(normalize, per_sequence, other);
  } else if (type == "aux_loss" && normalize) {
    SpellFinalNormalization(other);
  } else if ((type == "none" || type == "noaux_tc") && per_sequence) {
    args.clear_moe_router_load_balancing_type();
    other.Spell("seq-aux", kType, "seq_aux_loss");
    if (other.Has(kType)) other.Spell(kType, kType, "seq_aux_loss");
  } else if (type == "noaux_tc") {
    other.Spell(kType, kType, "none");
  }
}

void SpellSharedExperts(OtherArgs& other) {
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
  // The limit keeps the product from overflowing, and it is still out of range.
  other.Spell("n-shared-experts", "moe-shared-expert-intermediate-size",
              absl::StrCat(std::min<int64_t>(*count, INT32_MAX) * width));
}

}  // namespace

void SpellRouter(OtherArgs& other) {
  if (other.Has("moe-layer-freq")) other.Spell("moe-layer-freq", "moe-layer-freq", "1");
  SpellBalancing(other);
  SpellSharedExperts(other);
}

}  // namespace ballast::features
