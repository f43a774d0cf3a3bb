#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "features/flags/aliases.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

constexpr const char* kPositions = "position-embedding-type";
constexpr const char* kMlaTarget = "multi-latent-attention";
constexpr const char* kMindSpeedOriginalLength = "rope-scaling-original-max-position-embeddings";
constexpr const char* kRotaryScalingFactor = "rotary-scaling-factor";

// Megatron-LM turns YaRN on in three ways, and reads its settings only then.
void ApplyMegatronYarnAliases(OtherArgs& other) {
  v1::Args& args = other.args();
  const std::string rope_type = other.Choice("rope-type", {"rope", "yarn"});
  std::string cause;
  if (other.Value(kPositions) == "yarn") {
    cause = kPositions;
    other.ApplyAlias(kPositions, kPositions, "rope");
  } else if (rope_type == "yarn") {
    cause = "rope-type";
  } else if (args.multi_latent_attention() && rope_type.empty() &&
             other.Has(kRotaryScalingFactor)) {
    cause = kRotaryScalingFactor;
  } else {
    return;
  }
  other.ApplyAlias(cause, "rope-scaling-type", "yarn");
  other.Rename(kRotaryScalingFactor, "rope-scaling-factor");
  // The declared default of 8 is llama3's.
  if (!args.has_rope_scaling_factor()) other.ApplyAlias(cause, "rope-scaling-factor", "1");
  other.Rename("mscale", "rope-scaling-mscale");
  other.Rename("mscale-all-dim", "rope-scaling-mscale-all-dim");
  other.Rename("yarn-beta-fast", "beta-fast");
  other.Rename("yarn-beta-slow", "beta-slow");
  other.Rename("yarn-original-max-position-embeddings", "original-max-position-embeddings");
}

// Megatron's latent attention applies YaRN's temperature to its scores even under plain RoPE.
void ApplyLatentSoftmaxScale(OtherArgs& other) {
  const v1::Args& args = other.args();
  if (!args.multi_latent_attention() || args.has_rope_scaling_type() ||
      other.Value("rope-type") != "rope" || !other.Has(kRotaryScalingFactor) ||
      !other.Has("mscale-all-dim")) {
    return;
  }
  // The declared flags parse and check the two values.
  other.Rename(kRotaryScalingFactor, "rope-scaling-factor");
  other.Rename("mscale-all-dim", "rope-scaling-mscale-all-dim");
  const double mscale =
      1 + 0.1 * args.rope_scaling_mscale_all_dim() * std::log(args.rope_scaling_factor());
  other.args().clear_rope_scaling_factor();
  other.args().clear_rope_scaling_mscale_all_dim();
  other.ForgetMeaning(kRotaryScalingFactor);
  other.ForgetMeaning("mscale-all-dim");
  if (mscale == 1) return;
  for (const char* cause : {kRotaryScalingFactor, "mscale-all-dim"})
    other.ApplyAlias(cause, "softmax-scale-factor", absl::StrFormat("%.17g", mscale * mscale));
}

// Without latent attention, MindSpeed-LLM derives YaRN's factor from the two lengths.
void DeriveYarnFactor(OtherArgs& other) {
  v1::Args& args = other.args();
  const int longest =
      args.has_max_position_embeddings() ? args.max_position_embeddings() : args.seq_length();
  if (args.multi_latent_attention() || !other.Has(kMindSpeedOriginalLength) || longest == 0) return;
  const double factor = static_cast<double>(longest) / args.original_max_position_embeddings();
  if (other.job().Named("rope-scaling-factor") && args.rope_scaling_factor() != factor) {
    other.job().Warning(
        {"rope-scaling-factor", kMindSpeedOriginalLength},
        absl::StrFormat(
            "--rope-scaling-factor %g is not used: as in MindSpeed-LLM, YaRN's factor is "
            "--max-position-embeddings over --%s, which is %g. To choose the factor, write "
            "--original-max-position-embeddings.",
            args.rope_scaling_factor(), kMindSpeedOriginalLength, factor));
  }
  args.clear_rope_scaling_factor();
  other.ApplyAlias(kMindSpeedOriginalLength, "rope-scaling-factor",
                   absl::StrFormat("%.17g", factor));
}

void ApplyPositionAliases(OtherArgs& other) {
  ApplyMegatronYarnAliases(other);
  const v1::Args& args = other.args();
  // MindSpeed-LLM's llama3 scaling reads only the declared flag.
  if (args.rope_scaling_type() == "yarn") {
    other.Rename(kMindSpeedOriginalLength, "original-max-position-embeddings");
    if (plan::FollowsMegatron(args)) DeriveYarnFactor(other);
  }
  if (plan::FollowsMegatron(args)) ApplyLatentSoftmaxScale(other);
  if (const char* flag = "rotary-seq-len-interpolation-factor"; other.Has(flag)) {
    other.ApplyAlias(flag, "rope-scaling-type", "linear");
    other.Rename(flag, "rope-scaling-factor");
  }
  const bool rotary =
      args.position_embedding_type() == "rope" || args.use_rotary_position_embeddings();
  if (other.Switch("no-position-embedding") && !rotary) {
    other.ApplyAlias("no-position-embedding", kPositions, "none");
  }
}

// MindSpeed-LLM gives a window as its number of keys.
void ApplyWindowAliases(OtherArgs& other) {
  for (const std::string flag : {"sliding-window", "interleave-sliding-window"}) {
    const std::optional<int64_t> keys = other.Count(flag);
    if (!keys) continue;
    other.ApplyAlias(flag, "window-size", absl::StrCat(*keys - 1, ",0"));
    if (flag != "sliding-window") other.ApplyAlias(flag, "window-attn-skip-freq", "2");
  }
}

void ApplyLayerAliases(OtherArgs& other) {
  const v1::Args& args = other.args();
  ApplyWindowAliases(other);
  if (other.Switch("add-rmsnorm-offset") && args.normalization() == "RMSNorm")
    other.ApplyAlias("add-rmsnorm-offset", "apply-layernorm-1p", "");
  if (other.job().Named("post-norm") && args.post_norm() && other.Has("use-mcore-models") &&
      !other.Has("spec")) {
    other.job().Warning({"post-norm"},
                        "--post-norm adds a norm after attention and the MLP. MindSpeed-LLM builds "
                        "those only under a --spec that has them, such as gemma2_spec. Remove "
                        "--post-norm to train its default layer.");
  }
  for (const char* flag : {"mtp-detach-heads", "mtp-use-repeated-layer"}) {
    if (args.mtp_num_layers() == 0 || !other.Switch(flag)) continue;
    other.Refuse(flag, {"mtp-num-layers"},
                 "asks for a form of multi-token prediction that Ballast does not support. Remove "
                 "it, to train modules of their own through the whole model.");
  }
}

// Under --reset-attention-mask or --stage a general mask is causal within each document. Otherwise
// it masks nothing.
void CheckMask(const std::string& flag, OtherArgs& other) {
  if (other.Choice(flag, {"causal", "general"}) != "general" ||
      other.args().reset_attention_mask() || other.args().has_stage()) {
    return;
  }
  other.Refuse(flag, {"reset-attention-mask"},
               "without --reset-attention-mask asks for attention that is not causal, which "
               "Ballast does not support. Make it causal, or add --reset-attention-mask.");
}

// MindSpeed-LLM's --spec chooses the attention, which --multi-latent-attention does here, so the
// two must agree.
void CheckSpec(OtherArgs& other) {
  const std::string spec = other.Value("spec");
  if (spec.empty() || spec == "local" ||
      FindOtherFlag("spec", spec)->group->answer != Answer::kNote) {
    return;
  }
  const bool latent = other.args().multi_latent_attention();
  if (latent == (spec == "deepseek_spec")) return;
  other.Refuse("spec", {kMlaTarget},
               latent ? "has no latent attention. Remove it, or --multi-latent-attention."
                      : "has latent attention. Add --multi-latent-attention, or remove --spec.");
}

}  // namespace

std::string ShortSpecName(const std::string& spec) {
  for (const char* package : {"mindspeed_llm", "modellink"}) {
    std::string_view name = spec;
    if (absl::ConsumePrefix(&name, package) && absl::ConsumePrefix(&name, ".tasks.models.spec.") &&
        absl::ConsumeSuffix(&name, " layer_spec")) {
      return std::string(name);
    }
  }
  return spec;
}

void ApplyGeluAlias(OtherArgs& other) {
  const v1::Args& args = other.args();
  if (other.Switch("no-bias-gelu-fusion") && plan::HasGeluMlp(args) && !args.has_openai_gelu()) {
    other.ApplyAlias("no-bias-gelu-fusion", "openai-gelu", "false");
  }
}

void ApplyModelAliases(OtherArgs& other) {
  // Megatron fuses a bias with GELU, and that kernel has the tanh form.
  if (v1::Args& args = other.args(); plan::FollowsMegatron(args) && !args.has_openai_gelu() &&
                                     plan::HasGeluMlp(args) && !args.disable_bias_linear()) {
    args.set_openai_gelu(true);
  }
  ApplyPositionAliases(other);
  ApplyLayerAliases(other);
  CheckMask("attention-mask-type", other);
  CheckMask("cp-attention-mask-type", other);
  CheckSpec(other);
  if (other.Switch("input-embeds-norm") && other.args().has_hidden_size()) {
    other.ApplyAlias("input-embeds-norm", "scale-emb",
                     absl::StrFormat("%.17g", std::sqrt(other.args().hidden_size())));
  }
}

}  // namespace ballast::features
