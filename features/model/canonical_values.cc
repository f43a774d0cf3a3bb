#include "features/model/canonical_values.h"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/model/layers.h"
#include "features/model/lora_targets.h"
#include "features/model/windows.h"
#include "plan/data.h"
#include "plan/model_flags.h"

namespace ballast::features {
namespace {

class Canonicalizer {
 public:
  explicit Canonicalizer(const v1::Args& args) : args_(args) {
    for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
      values_[flag.name()] = {flag.Text(args), flag.IsPresent(args) ? flag.Text(args) : "none"};
    }
    // These govern one load, and say nothing of the training that follows.
    Omit({"finetune", "no-load-optim", "moe-use-upcycling", "moe-upcycling-granularity"});
    CanonicalizeLayers();
    CanonicalizeAttention();
    CanonicalizePositions();
    CanonicalizeExperts();
    CanonicalizeTokenizer();
    CanonicalizeLrSchedule();
    CanonicalizeTuning();
  }

  CanonicalValues values() && { return std::move(values_); }

 private:
  void Set(const std::string& flag, const std::string& value) { values_[flag] = {value, value}; }

  // As in Megatron, a schedule's lengths count samples, so they follow the global batch size.
  void SetLength(const std::string& flag, double steps) {
    const std::string samples = absl::StrFormat("%.12g", steps * plan::ScheduleBatchSize(args_));
    values_[flag] = {samples, absl::StrFormat("%.12g (%s samples)", steps, samples)};
  }

  void Omit(std::initializer_list<const char*> flags) {
    for (const char* flag : flags) values_.erase(flag);
  }

  void OmitUnless(bool has_effect, std::initializer_list<const char*> flags) {
    if (!has_effect) Omit(flags);
  }

  void CanonicalizeLayers() {
    std::string pattern;  // It has a 1 for each MoE layer and a 0 for each dense one.
    for (const LayerKind kind : LayerKinds(args_)) {
      if (kind != LayerKind::kEmpty) pattern += kind == LayerKind::kExperts ? '1' : '0';
    }
    Set("num-layers", absl::StrCat(pattern.size()));
    Set("moe-layer-freq", pattern);
    Omit({"noop-layers", "first-k-dense-replace"});
    OmitUnless(absl::StrContains(pattern, '0'), {"ffn-hidden-size"});
    OmitUnless(plan::HasGatedMlp(args_), {"activation-func-clamp-value", "glu-linear-offset"});
    OmitUnless(args_.mtp_num_layers() > 0, {"mtp-loss-scaling-factor"});
  }

  void CanonicalizeAttention() {
    if (!args_.group_query_attention()) {
      Set("num-query-groups", absl::StrCat(args_.num_attention_heads()));
    }
    Omit({"group-query-attention"});
    const bool latent = args_.multi_latent_attention();
    OmitUnless(latent,
               {"q-lora-rank", "kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim", "v-head-dim"});
    OmitUnless(!latent, {"kv-channels", "num-query-groups", "rotary-interleaved"});
    OmitUnless(args_.disable_bias_linear(), {"add-qkv-bias"});
    if (!args_.has_query_pre_attn_scalar() && !latent)
      Set("query-pre-attn-scalar", absl::StrCat(args_.kv_channels()));
    const Windows windows = WindowsOf(args_);
    std::vector<int> layers = windows.layers;
    std::erase_if(layers, [this](int layer) { return layer > args_.num_layers(); });
    Set("window-size", windows.keys > 0 ? absl::StrCat(windows.keys - 1, ",0") : "no window");
    Set("window-attn-skip-freq", absl::StrCat("windows in layers ", absl::StrJoin(layers, ",")));
    OmitUnless(windows.keys > 0, {"window-attn-skip-freq", "window-rotary-base"});
  }

  void CanonicalizePositions() {
    Omit({"use-rotary-position-embeddings"});
    const std::string& type = args_.position_embedding_type();
    OmitUnless(type == "learned_absolute", {"max-position-embeddings"});
    OmitUnless(type == "rope",
               {"rotary-base", "rotary-percent", "rotary-interleaved", "rope-scaling-type"});
    OmitUnless(args_.has_rope_scaling_type(),
               {"rope-scaling-factor", "original-max-position-embeddings"});
    OmitUnless(args_.rope_scaling_type() == "llama3", {"low-freq-factor", "high-freq-factor"});
    OmitUnless(args_.rope_scaling_type() == "yarn",
               {"beta-fast", "beta-slow", "rope-scaling-mscale", "rope-scaling-mscale-all-dim",
                "no-yarn-correction-range-round-to-int"});
  }

  void CanonicalizeExperts() {
    OmitUnless(args_.has_moe_shared_expert_intermediate_size(), {"moe-shared-expert-gate"});
    OmitUnless(args_.moe_router_score_function() == "softmax", {"moe-router-pre-softmax"});
    OmitUnless(args_.has_moe_router_group_topk(), {"moe-router-num-groups"});
    if (args_.has_num_experts()) return;
    Omit({"fix-router"});
    std::erase_if(values_, [](const auto& entry) { return entry.first.starts_with("moe-"); });
  }

  // A tokenizer that has files goes by several type names, and its files may move. Their content is
  // compared where they are read.
  void CanonicalizeTokenizer() {
    if (!plan::TokenizerOf(args_).path().empty()) Set("tokenizer-type", "one that has files");
    Omit({"tokenizer-model", "tokenizer-name-or-path", "vocab-file", "merge-file"});
    OmitUnless(args_.has_eod_id(), {"eod-id"});
    OmitUnless(args_.has_vocab_size(), {"vocab-size"});
  }

  void CanonicalizeLrSchedule() {
    const auto decay = static_cast<double>(args_.lr_decay_iters());
    const double warmup = args_.has_lr_warmup_fraction()
                              ? args_.lr_warmup_fraction() * decay
                              : static_cast<double>(args_.lr_warmup_iters());
    SetLength("lr-warmup-iters", warmup);
    SetLength("lr-decay-iters", decay);
    SetLength("lr-wsd-decay-iters", static_cast<double>(args_.lr_wsd_decay_iters()));
    Omit({"lr-warmup-fraction", "lr-schedule-batch-size"});
    OmitUnless(args_.step_batch_size_schedule().empty(), {"global-batch-size"});
    OmitUnless(warmup > 0, {"lr-warmup-init"});
    OmitUnless(args_.lr_decay_style() != "constant", {"min-lr", "lr-decay-iters"});
    OmitUnless(args_.lr_decay_style() == "WSD", {"lr-wsd-decay-style", "lr-wsd-decay-iters"});
  }

  void CanonicalizeTuning() {
    const bool has_adapters = !args_.lora_target_modules().empty();
    if (has_adapters) Set("lora-target-modules", LoraTargetsOf(args_).Text());
    OmitUnless(has_adapters, {"lora-r", "lora-alpha"});
    OmitUnless(args_.stage() == "dpo",
               {"dpo-beta", "dpo-loss-type", "dpo-label-smoothing", "pref-ftx", "ref-model"});
  }

  const v1::Args& args_;
  CanonicalValues values_;
};

}  // namespace

CanonicalValues CanonicalValuesOf(const v1::Args& args) { return Canonicalizer(args).values(); }

void ForEachDifference(
    const v1::Args& one, const v1::Args& other, std::initializer_list<v1::FlagOptions::Role> roles,
    absl::FunctionRef<void(const std::string&, const std::string&, const std::string&)> visit) {
  const CanonicalValues others = CanonicalValuesOf(other);
  for (const auto& [flag, value] : CanonicalValuesOf(one)) {
    // A job may choose another of the same tokenizer's ids to end its documents.
    const v1::FlagOptions::Role role =
        flag == "eod-id" ? v1::FlagOptions::ROLE_DATA_ORDER
                         : FindFlag(v1::Args::descriptor(), flag)->options().role();
    const auto found = others.find(flag);
    if (std::ranges::count(roles, role) > 0 && found != others.end() &&
        found->second.key != value.key)
      visit(flag, Printable(value.shown), Printable(found->second.shown));
  }
}

}  // namespace ballast::features
