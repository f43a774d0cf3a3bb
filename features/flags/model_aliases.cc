#include <cmath>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "features/flags/aliases.h"

namespace ballast::features {
namespace {

constexpr const char* kPositions = "position-embedding-type";
constexpr const char* kMlaTarget = "multi-latent-attention";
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

void ApplyPositionAliases(OtherArgs& other) {
  ApplyMegatronYarnAliases(other);
  const v1::Args& args = other.args();
  // MindSpeed-LLM's llama3 scaling reads only the declared flag.
  if (args.rope_scaling_type() == "yarn") {
    other.Rename("rope-scaling-original-max-position-embeddings",
                 "original-max-position-embeddings");
  }
  const bool rotary =
      args.position_embedding_type() == "rope" || args.use_rotary_position_embeddings();
  if (other.Switch("no-position-embedding") && !rotary) {
    other.ApplyAlias("no-position-embedding", kPositions, "none");
  }
}

// Under --reset-attention-mask a general mask is causal within each document. Without that flag it
// masks nothing.
void CheckMask(const std::string& flag, OtherArgs& other) {
  if (other.Choice(flag, {"causal", "general"}) != "general" ||
      other.args().reset_attention_mask()) {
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

void ApplyModelAliases(OtherArgs& other) {
  ApplyPositionAliases(other);
  CheckMask("attention-mask-type", other);
  CheckMask("cp-attention-mask-type", other);
  CheckSpec(other);
  if (other.Switch("input-embeds-norm") && other.args().has_hidden_size()) {
    other.ApplyAlias("input-embeds-norm", "scale-emb",
                     absl::StrFormat("%.17g", std::sqrt(other.args().hidden_size())));
  }
}

}  // namespace ballast::features
