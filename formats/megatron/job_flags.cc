#include "formats/megatron/job_flags.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/flags.h"
#include "common/text.h"
#include "formats/megatron/unsupported_args.h"
#include "layout/range.h"
#include "plan/batch_sizes.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"

namespace ballast::megatron {
namespace {

using Role = v1::FlagOptions;

// Saved arguments that are another flag's value, where they are on.
constexpr std::pair<const char*, const char*> kRenamedArgs[] = {
    {"layernorm_epsilon", "norm-epsilon"},
    {"layernorm_zero_centered_gamma", "apply-layernorm-1p"},
    {"moe_intermediate_size", "moe-ffn-hidden-size"},
    {"multi_head_latent_attention", "multi-latent-attention"},
    {"n_group", "moe-router-num-groups"},
    {"partial_rotary_factor", "rotary-percent"},
    {"qk_nope_head_dim", "qk-head-dim"},
    {"qk_rope_head_dim", "qk-pos-emb-head-dim"},
    {"rope_scaling_beta_fast", "beta-fast"},
    {"rope_scaling_beta_slow", "beta-slow"},
    {"routed_scaling_factor", "moe-router-topk-scaling-factor"},
    {"shared_expert_gate", "moe-shared-expert-gate"},
    {"swiglu_limit", "activation-func-clamp-value"},
    {"topk_group", "moe-router-group-topk"},
    {"use_glm_rope", "rotary-interleaved"},
};

// These governed the saving job's own start, or have values of another kind there.
constexpr std::array kUnreadFlags = {"chat-template", "exp-avg-dtype", "exp-avg-sq-dtype",
                                     "finetune",      "lora-load",     "no-load-optim",
                                     "ref-model"};

bool IsOfModel(const Flag& flag) {
  return flag.options().role() == Role::ROLE_SHAPE || flag.options().role() == Role::ROLE_FUNCTION;
}

class FlagTranslator {
 public:
  explicit FlagTranslator(const SavedArgs& saved)
      : saved_(saved), refused_(UnsupportedModelArgs(saved)) {
    result_.lacking = UnsupportedTrainingArgs(saved);
  }

  absl::StatusOr<JobFlags> Translate(const SavedArgs& scheduler) && {
    const std::vector<Flag> flags =
        plan::FlagsWithRole({Role::ROLE_SHAPE, Role::ROLE_FUNCTION, Role::ROLE_MODEL_RECIPE,
                             Role::ROLE_RECIPE, Role::ROLE_LR_SCHEDULE, Role::ROLE_DATA_ORDER});
    for (const Flag& flag : flags) {
      if (std::ranges::count(kUnreadFlags, flag.name()) == 0)
        Take(absl::StrReplaceAll(flag.name(), {{"-", "_"}}), flag.name());
    }
    for (const auto& [name, flag] : kRenamedArgs) {
      if (saved_.IsOn(name)) Take(name, flag);
    }
    TranslateLayers();
    TranslateWindows();
    TranslateRope();
    TranslateExperts();
    TranslateSchedule(scheduler);
    TranslateVocabulary();
    for (const Flag& flag : flags) CheckRange(flag);
    args_.set_semantics_version(plan::kMegatronSemantics);
    if (refused_.empty()) return std::move(result_);
    return absl::InvalidArgumentError(absl::StrFormat(
        "was saved with %s, which Ballast does not implement, so it would compute another model. "
        "Go on with it in Megatron.",
        Shortened(absl::StrJoin(refused_, ", "), 600)));
  }

 private:
  void Reject(const Flag& flag, std::string shown) {
    (IsOfModel(flag) ? refused_ : result_.lacking).push_back(std::move(shown));
    flag.Clear(args_);
  }

  void Take(std::string_view name, std::string_view flag_name) {
    const std::optional<Flag> flag = FindFlag(v1::Args::descriptor(), flag_name);
    std::optional<std::vector<std::string>> words = saved_.Words(name);
    if (!flag || (words && words->empty())) return;
    if (words && saved_[name].kind == Value::Kind::kList && !flag->is_list()) {
      // A pattern of layers keeps its brackets, without which "1" would be a period.
      const std::string list = absl::StrJoin(*words, ",");
      words = {name.ends_with("_freq") ? absl::StrCat("[", list, "]") : list};
    }
    if (!words || !flag->Set(*words, args_).ok()) Reject(*flag, saved_.Shown(name));
  }

  void ClearUnless(bool has_effect, std::initializer_list<std::string_view> prefixes) {
    for (const Flag& flag : has_effect ? std::vector<Flag>() : FlagsOf(v1::Args::descriptor())) {
      const auto begins = [&flag](std::string_view text) { return flag.name().starts_with(text); };
      if (std::ranges::any_of(prefixes, begins)) flag.Clear(args_);
    }
  }

  void CheckRange(const Flag& flag) {
    if (flag.Check(args_).ok()) return;
    const std::string text = flag.Text(args_);
    v1::Args defaults;
    flag.FillDefault(defaults);
    // A flag without a default does nothing at 0.
    if (text == "0" && !flag.IsPresent(defaults)) return flag.Clear(args_);
    Reject(flag, absl::StrCat("--", flag.name(), " ", Printable(Shortened(text, 60))));
  }

  void TranslateLayers() {
    if (!args_.has_num_layers()) Take("encoder_num_layers", "num-layers");
    const bool has_biases = saved_.Text("add_bias_linear") != "false";
    args_.set_disable_bias_linear(!has_biases);
    const bool latent = args_.multi_latent_attention();
    ClearUnless(!has_biases && !latent, {"add-qkv-bias"});
    ClearUnless(args_.group_query_attention() && !latent,
                {"group-query-attention", "num-query-groups"});
    ClearUnless(latent, {"q-lora-rank", "kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim",
                         "v-head-dim"});
    ClearUnless(args_.mtp_num_layers() != 0, {"mtp-"});
    ClearUnless(plan::HasGatedMlp(args_), {"activation-func-clamp-value", "glu-linear-offset"});
    if (saved_.IsOn("add_rmsnorm_offset") && args_.normalization() == "RMSNorm")
      args_.set_apply_layernorm_1p(true);
    // Megatron ignores --openai-gelu. Its kernel that fuses a bias with GELU has the tanh form.
    args_.set_openai_gelu(plan::HasGeluMlp(args_) && has_biases &&
                          saved_.Text("bias_gelu_fusion") != "false");
    if (saved_.IsOn("input_embeds_norm")) args_.set_scale_emb(std::sqrt(args_.hidden_size()));
  }

  // MindSpeed-LLM gives a window as its number of keys.
  void TranslateWindows() {
    for (const char* name : {"sliding_window", "interleave_sliding_window"}) {
      if (saved_.IsOn(name)) args_.set_window_size(absl::StrCat(saved_.Count(name, -1) - 1, ",0"));
    }
    if (saved_.IsOn("interleave_sliding_window")) args_.set_window_attn_skip_freq("2");
    ClearUnless(args_.has_window_size(), {"window-"});
  }

  void UseYarn(int64_t original_length) {
    args_.set_rope_scaling_type("yarn");
    args_.set_rope_scaling_factor(saved_.Number("rotary_scaling_factor", 1));
    args_.set_original_max_position_embeddings(Narrowed(original_length));
    args_.set_rope_scaling_mscale(saved_.Number("mscale", 1));
    args_.set_rope_scaling_mscale_all_dim(saved_.Number("mscale_all_dim", 0));
  }

  void TranslateLatentRope() {
    const double factor = saved_.Number("rotary_scaling_factor", 1);
    if (factor <= 1) return;
    if (saved_.Text("rope_type") == "rope") {
      // The scores get YaRN's temperature even under plain RoPE.
      const double mscale = 1 + 0.1 * saved_.Number("mscale_all_dim", 0) * std::log(factor);
      if (mscale != 1) args_.set_softmax_scale_factor(mscale * mscale);
      return;
    }
    // Up to Core 0.13 the original length was --max-position-embeddings. No checkpoint names its
    // release, so a later argument stands for it.
    if (saved_.Knows("cache_mla_latents"))
      return UseYarn(saved_.Count("original_max_position_embeddings", 4096));
    UseYarn(args_.max_position_embeddings());
    result_.warnings.push_back(absl::StrFormat(
        "seems to be from Core 0.13 or before, so YaRN's original length is taken to be "
        "--max-position-embeddings, %d. If it was another, give "
        "--original-max-position-embeddings with --finetune.",
        args_.max_position_embeddings()));
  }

  void TranslateRope() {
    const bool is_yarn = args_.position_embedding_type() == "yarn";
    if (is_yarn || args_.use_rotary_position_embeddings())
      args_.set_position_embedding_type("rope");
    args_.clear_use_rotary_position_embeddings();
    const char* const mindspeed_length = "rope_scaling_original_max_position_embeddings";
    if (args_.rope_scaling_type() == "yarn" && saved_.IsOn(mindspeed_length)) {
      Take(mindspeed_length, "original-max-position-embeddings");
      if (!args_.multi_latent_attention()) {
        args_.set_rope_scaling_factor(args_.max_position_embeddings() /
                                      saved_.Number(mindspeed_length, 1));
      }
    } else if (args_.has_rope_scaling_type()) {
      // MindSpeed-LLM's own flags say all that there is to say.
    } else if (args_.multi_latent_attention()) {
      TranslateLatentRope();
    } else if (is_yarn) {
      UseYarn(saved_.Count("yarn_original_max_position_embeddings", 4096));
      Take("yarn_beta_fast", "beta-fast");
      Take("yarn_beta_slow", "beta-slow");
      args_.set_no_yarn_correction_range_round_to_int(
          saved_.Text("yarn_correction_range_round_to_int") == "false");
    } else if (saved_.IsOn("use_rope_scaling")) {
      UseLlama3Scaling();
    }
    InterpolatePositions();
    ClearUnless(args_.position_embedding_type() == "rope", {"rotary-", "rope-scaling-"});
    const std::string type = args_.rope_scaling_type();
    ClearUnless(!type.empty(), {"rope-scaling-", "original-max-position-embeddings"});
    ClearUnless(type == "llama3", {"low-freq-factor", "high-freq-factor"});
    ClearUnless(type == "yarn", {"beta-", "rope-scaling-mscale"});
    if (type == "llama3" || type == "yarn") {
      if (!args_.has_original_max_position_embeddings())
        args_.set_original_max_position_embeddings(type == "llama3" ? 8192 : 4096);
    } else if (!type.empty() && type != "linear") {
      refused_.push_back(saved_.Shown("rope_scaling_type"));
    }
  }

  void InterpolatePositions() {
    const char* const name = "rotary_seq_len_interpolation_factor";
    if (saved_.Number(name, 1) == 1) return;
    if (args_.has_rope_scaling_type() || args_.multi_latent_attention())
      refused_.push_back(saved_.Shown(name));
    args_.set_rope_scaling_type("linear");
    args_.set_rope_scaling_factor(saved_.Number(name, 1));
  }

  void UseLlama3Scaling() {
    args_.set_rope_scaling_type("llama3");
    if (args_.rope_scaling_factor() != 8) {
      result_.warnings.push_back(absl::StrFormat(
          "names %s, which Megatron does not pass to its model. It was trained with 8, and is "
          "loaded so. If your Megatron did pass it, give that flag with --finetune.",
          saved_.Shown("rope_scaling_factor")));
    }
    args_.set_rope_scaling_factor(8);
  }

  // MindSpeed-LLM's balancing types also choose how experts are picked and weighed.
  void TranslateBalancing() {
    const char* const name = "moe_router_load_balancing_type";
    const std::string type = args_.moe_router_load_balancing_type();
    const bool renormalizes = saved_.IsOn("norm_topk_prob");
    const bool is_plain = args_.moe_router_score_function() == "softmax" &&
                          args_.moe_router_group_topk() == 0 &&
                          !args_.has_moe_expert_capacity_factor();
    if (type == "softmax_topk" && is_plain) {
      args_.set_moe_router_load_balancing_type("none");
      args_.set_moe_router_pre_softmax(!renormalizes);
    } else if (type == "aux_loss" && renormalizes) {
      if (!is_plain) refused_.push_back(saved_.Shown("norm_topk_prob"));
      args_.clear_moe_router_pre_softmax();
      args_.clear_moe_router_topk_scaling_factor();
    } else if (type == "none" || type == "noaux_tc") {
      args_.set_moe_router_load_balancing_type(saved_.IsOn("seq_aux") ? "seq_aux_loss" : "none");
    } else if (!absl::StrReplaceAll(type, {{"global_aux_loss", ""},
                                           {"seq_aux_loss", ""},
                                           {"aux_loss", ""},
                                           {"none", ""},
                                           {",", ""}})
                    .empty()) {
      // Anything but a list of auxiliary losses changes the routing itself.
      refused_.push_back(saved_.Shown(name));
    }
  }

  void TranslateExperts() {
    ClearUnless(args_.num_experts() != 0, {"moe-", "first-k-dense-replace", "fix-router"});
    if (args_.num_experts() == 0) return;
    if (args_.moe_ffn_hidden_size() == 0) Take("ffn_hidden_size", "moe-ffn-hidden-size");
    if (args_.moe_layer_freq() == "-1") args_.clear_moe_layer_freq();
    if (const int64_t shared = saved_.Count("n_shared_experts", 0); shared > 0) {
      args_.set_moe_shared_expert_intermediate_size(
          Narrowed(int64_t{Narrowed(shared)} * args_.moe_ffn_hidden_size()));
    }
    TranslateBalancing();
    ClearUnless(args_.moe_shared_expert_intermediate_size() != 0, {"moe-shared-expert-gate"});
    ClearUnless(args_.moe_router_score_function() == "softmax", {"moe-router-pre-softmax"});
    ClearUnless(args_.moe_router_group_topk() != 0, {"moe-router-num-groups"});
  }

  void CountScheduledSteps(int64_t samples, int64_t batch) {
    const absl::StatusOr<BatchSchedule> batches = plan::BatchScheduleOf(args_);
    if (!batches.ok() || batches->is_constant()) return;
    if (args_.lr_decay_iters() == 0) args_.set_lr_decay_iters(samples / batch);
    args_.set_train_iters(plan::StepsOfSamples(args_, *batches, 0, samples));
  }

  // A schedule that counts samples counts whole steps here.
  void TranslateSchedule(const SavedArgs& scheduler) {
    const int64_t batch = std::max(1, args_.global_batch_size());
    const auto steps = [&](const char* name) { return saved_.Count(name, 0) / batch; };
    if (saved_.IsOn("train_samples")) {
      args_.set_train_iters(steps("train_samples"));
      args_.set_lr_decay_iters(steps("lr_decay_samples"));
      args_.set_lr_warmup_iters(steps("lr_warmup_samples"));
      args_.set_lr_wsd_decay_iters(steps("lr_wsd_decay_samples"));
      CountScheduledSteps(saved_.Count("train_samples", 0), batch);
    }
    // Such a job followed the schedule that it had loaded, and not its own arguments.
    if (saved_.IsOn("use_checkpoint_opt_param_scheduler") && !scheduler.empty()) {
      args_.set_lr(scheduler.Number("max_lr", 0));
      args_.set_min_lr(scheduler.Number("min_lr", 0));
      args_.set_lr_decay_style(scheduler.Text("lr_decay_style"));
      args_.set_lr_decay_iters(scheduler.Count("lr_decay_steps", 0) / batch);
      const double warmup = scheduler.Number("lr_warmup_steps", 0);
      const std::optional<int64_t> whole = scheduler["lr_warmup_steps"].Count();
      const bool is_whole_steps = whole && *whole % batch == 0;
      args_.set_lr_warmup_iters(is_whole_steps ? *whole / batch : 0);
      args_.clear_lr_warmup_fraction();
      if (!is_whole_steps)
        args_.set_lr_warmup_fraction(warmup / std::max(1.0, scheduler.Number("lr_decay_steps", 1)));
    }
    if (args_.lr_decay_iters() == 0) args_.set_lr_decay_iters(args_.train_iters());
    ClearUnless(args_.optimizer() == "muon", {"muon-"});
  }

  void TranslateVocabulary() {
    int64_t ids = Narrowed(saved_.Count("vocab_size", 0));
    if (args_.padded_vocab_size() == 0) {
      const int64_t multiple = int64_t{std::max(1, args_.make_vocab_size_divisible_by())} *
                               std::max(1, Narrowed(saved_.Count("tensor_model_parallel_size", 1)));
      args_.set_padded_vocab_size(Narrowed(layout::RoundUp(ids, multiple)));
    }
    const int rows = args_.padded_vocab_size();
    const bool reads_ids = saved_.Text("tokenizer_type") == "NullTokenizer";
    // Before it had these settings, NullTokenizer added an id for the end of a document.
    if (!saved_.Knows("null_tokenizer_eod_id")) ++ids;
    args_.set_tokenizer_type("NullTokenizer");
    args_.set_vocab_size(reads_ids && ids >= 2 && ids <= rows ? static_cast<int>(ids) : rows);
    const int64_t end = saved_.Count("null_tokenizer_eod_id", INT32_MAX);
    if (reads_ids && end < args_.vocab_size()) args_.set_eod_id(static_cast<int>(end));
  }

  // A number that is too large stays so, for `CheckRange` to find.
  static int32_t Narrowed(int64_t number) {
    return static_cast<int32_t>(std::clamp<int64_t>(number, INT32_MIN, INT32_MAX));
  }

  const SavedArgs& saved_;
  JobFlags result_;
  v1::Args& args_ = result_.args;
  std::vector<std::string> refused_;
};

}  // namespace

absl::StatusOr<JobFlags> JobFlagsOf(const SavedArgs& saved, const Value& scheduler) {
  return FlagTranslator(saved).Translate(SavedArgs(scheduler));
}

}  // namespace ballast::megatron
