// "load" starts a job from a checkpoint, whose model and schedule must be the job's.
#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/flags.h"
#include "common/text.h"
#include "features/job/feature.h"
#include "features/model/layers.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

constexpr const char* kOverride = "override-opt-param-scheduler";
constexpr const char* kAdopt = "use-checkpoint-opt-param-scheduler";

// By flag: its value as far as it has an effect, so that two spellings of one thing are equal.
using Values = std::map<std::string, std::string>;

void Add(const v1::Args& args, const FlagNames& flags, Values& values) {
  for (const std::string& flag : flags) {
    values[flag] = FindFlag(v1::Args::descriptor(), flag)->Text(args);
  }
}

// What decides the tensors, and what their rows mean.
Values TensorsOf(const v1::Args& args) {
  Values values;
  Add(args,
      {"hidden-size", "num-attention-heads", "qk-layernorm", "qk-layernorm-across-heads",
       "multi-latent-attention", "swiglu", "normalization", "position-embedding-type",
       "disable-bias-linear", "num-experts", "untie-embeddings-and-output-weights",
       "padded-vocab-size"},
      values);
  if (args.multi_latent_attention()) {
    Add(args, {"kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim", "v-head-dim"}, values);
    values["q-lora-rank"] = absl::StrCat(args.q_lora_rank());
  } else {
    Add(args, {"kv-channels"}, values);
    values["num-query-groups"] = absl::StrCat(
        args.group_query_attention() ? args.num_query_groups() : args.num_attention_heads());
  }
  if (args.disable_bias_linear()) Add(args, {"add-qkv-bias"}, values);
  if (args.position_embedding_type() == "learned_absolute") {
    Add(args, {"max-position-embeddings"}, values);
  }
  std::string layers;
  for (const LayerKind kind : LayerKinds(args)) {
    if (kind != LayerKind::kEmpty) layers += kind == LayerKind::kExperts ? '1' : '0';
  }
  values["num-layers"] = absl::StrCat(layers.size());
  if (args.has_num_experts()) {
    Add(args,
        {"moe-ffn-hidden-size", "moe-shared-expert-intermediate-size",
         "moe-router-enable-expert-bias"},
        values);
    if (args.has_moe_shared_expert_intermediate_size())
      Add(args, {"moe-shared-expert-gate"}, values);
    values["moe-layer-freq"] = layers;
  }
  if (layers.find('0') != std::string::npos) Add(args, {"ffn-hidden-size"}, values);
  return values;
}

// A file's tokenizer goes by several names.
Values TokensOf(const v1::Args& args) {
  const bool has_files = !plan::TokenizerOf(args).path().empty();
  Values values = {{"tokenizer-type", has_files ? "one that has files" : args.tokenizer_type()}};
  if (args.has_vocab_size()) Add(args, {"vocab-size"}, values);
  return values;
}

// What else decides the function that the weights compute. Fine-tuning may change it.
Values FunctionOf(const v1::Args& args) {
  Values values;
  Add(args,
      {"norm-epsilon", "openai-gelu", "embedding-multiplier-scale", "scale-emb", "dim-model-base",
       "output-multiplier-scale", "output-logit-softcapping"},
      values);
  if (args.position_embedding_type() == "rope") {
    Add(args, {"rotary-base", "rotary-percent", "rope-scaling-type"}, values);
    if (!args.multi_latent_attention()) Add(args, {"rotary-interleaved"}, values);
  }
  if (args.has_rope_scaling_type())
    Add(args, {"rope-scaling-factor", "original-max-position-embeddings"}, values);
  if (args.rope_scaling_type() == "llama3")
    Add(args, {"low-freq-factor", "high-freq-factor"}, values);
  if (args.rope_scaling_type() == "yarn") {
    Add(args, {"beta-fast", "beta-slow", "rope-scaling-mscale", "rope-scaling-mscale-all-dim"},
        values);
  }
  if (!args.has_num_experts()) return values;
  Add(args,
      {"moe-router-topk", "moe-router-score-function", "moe-router-topk-scaling-factor",
       "moe-router-group-topk", "moe-router-group-score-experts", "fix-router"},
      values);
  if (args.moe_router_score_function() == "softmax") Add(args, {"moe-router-pre-softmax"}, values);
  if (args.has_moe_router_group_topk()) Add(args, {"moe-router-num-groups"}, values);
  return values;
}

Values DataOrderOf(const v1::Args& args) {
  Values values;
  Add(args, {"seed", "seq-length", "split", "mock-data", "data-path"}, values);
  return values;
}

// As in Megatron, lengths count samples, so they follow the global batch.
Values ScheduleOf(const v1::Args& args) {
  const auto length = [&args](double steps) {
    return absl::StrFormat("%.12g (%.12g samples)", steps, steps * args.global_batch_size());
  };
  const auto decay_steps = static_cast<double>(args.lr_decay_iters());
  const double warmup = args.has_lr_warmup_fraction() ? args.lr_warmup_fraction() * decay_steps
                                                      : static_cast<double>(args.lr_warmup_iters());
  Values values;
  Add(args, {"lr", "lr-decay-style"}, values);
  values["lr-warmup-iters"] = length(warmup);
  if (warmup > 0) Add(args, {"lr-warmup-init"}, values);
  if (args.lr_decay_style() == "constant") return values;
  Add(args, {"min-lr"}, values);
  values["lr-decay-iters"] = length(decay_steps);
  if (args.lr_decay_style() != "WSD") return values;
  Add(args, {"lr-wsd-decay-style"}, values);
  values["lr-wsd-decay-iters"] = length(static_cast<double>(args.lr_wsd_decay_iters()));
  return values;
}

// A length is the same if its samples are.
std::string_view Essence(std::string_view value) {
  return value.ends_with(" samples)") ? value.substr(value.find('(')) : value;
}

// With defaults for the flags that a Hugging Face folder, or an earlier release, does not name.
v1::Args SavedFlags(const v1::Facts& facts) {
  v1::Args args = facts.imports() ? facts.model() : facts.checkpoint().args();
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) flag.FillDefault(args);
  if (!args.has_kv_channels() && args.num_attention_heads() > 0) {
    args.set_kv_channels(args.hidden_size() / args.num_attention_heads());
  }
  return args;
}

// A flag that only one side has follows from another that differs.
void Compare(Values (*values_of)(const v1::Args&),
             void (Job::*report)(const FlagNames&, std::string_view), std::string_view advice,
             Job& job) {
  const Values saved = values_of(SavedFlags(job.facts()));
  for (const auto& [flag, value] : values_of(job.args())) {
    const auto before = saved.find(flag);
    if (before == saved.end() || Essence(before->second) == Essence(value)) continue;
    (job.*report)({flag, "load"},
                  absl::StrFormat("--%s is %s, and the checkpoint has %s. %s", flag,
                                  Printable(value), Printable(before->second), advice));
  }
}

void AdoptSchedule(const v1::Args& saved, v1::Args& args) {
  const auto steps = [&](int64_t saved_steps) {
    return std::llround(static_cast<double>(saved_steps) * saved.global_batch_size() /
                        args.global_batch_size());
  };
  args.set_lr(saved.lr());
  args.set_min_lr(saved.min_lr());
  args.set_lr_decay_style(saved.lr_decay_style());
  args.set_lr_decay_iters(
      std::max<int64_t>(steps(saved.lr_warmup_iters()) + 1, steps(saved.lr_decay_iters())));
  args.set_lr_warmup_init(saved.lr_warmup_init());
  args.set_lr_warmup_iters(steps(saved.lr_warmup_iters()));
  args.clear_lr_warmup_fraction();
  if (saved.has_lr_warmup_fraction()) args.set_lr_warmup_fraction(saved.lr_warmup_fraction());
  args.set_lr_wsd_decay_style(saved.lr_wsd_decay_style());
  if (saved.has_lr_wsd_decay_iters()) {
    args.set_lr_wsd_decay_iters(std::max<int64_t>(1, steps(saved.lr_wsd_decay_iters())));
  }
}

void CheckContinuation(Job& job) {
  const v1::Args& args = job.args();
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  if (saved.progress().iteration() >= args.train_iters()) {
    job.Warning({"train-iters", "load"},
                absl::StrFormat("The checkpoint is of step %d, and --train-iters is %d, so no step "
                                "is left. Raise it, or add --finetune to count from 0.",
                                saved.progress().iteration(), args.train_iters()));
    return;
  }
  Compare(DataOrderOf, &Job::Warning, "The samples from here on may not be those of the saved run.",
          job);
  if (args.no_load_optim()) {
    job.Warning({"no-load-optim"},
                "--no-load-optim goes on from the checkpoint's step with fresh moments, so the job "
                "will differ from one that was never stopped. Remove it to resume exactly.");
  } else if (saved.optimizer_files().empty()) {
    job.Error(
        {"load", "no-load-optim"},
        "The checkpoint has no optimizer state, since it was saved under --no-save-optim. Add "
        "--no-load-optim or --finetune.");
  }
  if (args.use_checkpoint_opt_param_scheduler()) {
    if (args.global_batch_size() > 0) AdoptSchedule(saved.args(), job.mutable_args());
  } else if (!args.override_opt_param_scheduler() && !args.no_load_optim()) {
    Compare(ScheduleOf, &Job::Error,
            "Add --override-opt_param-scheduler to change the schedule, or "
            "--use-checkpoint-opt_param-scheduler to keep the checkpoint's.",
            job);
  }
}

void Check(Job& job) {
  const v1::Args& args = job.args();
  job.WarnIfIdle({"finetune", "no-load-optim", "exit-on-missing-checkpoint", "use-checkpoint-args",
                  kOverride, kAdopt},
                 !args.load().empty(), "load");
  job.Excludes(kOverride, kAdopt, "each says whose schedule wins");
  const bool imports = job.facts().imports();
  if (!job.facts().has_checkpoint() && !imports) return;
  // Now that one has been seen, a rank that finds none is looking at the wrong folder.
  job.mutable_args().set_exit_on_missing_checkpoint(true);
  Compare(TensorsOf, &Job::Error, "Use the checkpoint's value, or give --load another.", job);
  // A folder's tokenizer is only the usual one for its model.
  if (!imports)
    Compare(TokensOf, &Job::Error, "Use the checkpoint's value, or give --load another.", job);
  if (imports) job.mutable_args().set_finetune(true);
  if (args.finetune()) {
    Compare(FunctionOf, &Job::Note, "Fine-tuning goes on with the job's.", job);
    return;
  }
  Compare(FunctionOf, &Job::Error, "Use the checkpoint's value, or add --finetune.", job);
  if (!args.skip_train()) CheckContinuation(job);
}

Patches MakePatches(const v1::Args& args) {
  if (args.load().empty()) return {};
  Patches patches(1);
  v1::CheckpointLoaderPatch& patch = *patches[0].mutable_checkpoint_loader();
  patch.set_folder(args.load());
  patch.set_weights_only(args.finetune());
  patch.set_fresh_optimizer(args.finetune() || args.no_load_optim() || args.skip_train());
  patch.set_must_exist(args.exit_on_missing_checkpoint());
  return patches;
}

}  // namespace

Feature LoadFeature() {
  return {.name = "load", .level = 0, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
