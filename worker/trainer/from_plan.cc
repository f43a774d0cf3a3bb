#include "worker/trainer/from_plan.h"

#include <cmath>
#include <map>
#include <string>

#include "absl/strings/str_format.h"
#include "common/plan_layout.h"
#include "common/text.h"

namespace ballast::trainer {
namespace {

model::RouterConfig RouterConfigOf(const v1::RouterPatch& patch) {
  using Scores = model::RouterConfig::Scores;
  Scores scores = Scores::kSoftmax;
  if (patch.scores() == v1::RouterPatch::SCORES_PRE_SOFTMAX) scores = Scores::kPreSoftmax;
  if (patch.scores() == v1::RouterPatch::SCORES_SIGMOID) scores = Scores::kSigmoid;
  return {.scores = scores,
          .scaling_factor = patch.scaling_factor(),
          .bias_update_rate = patch.bias_update_rate(),
          .groups = patch.groups(),
          .groups_kept = patch.groups_kept(),
          .aux_loss_weight = patch.aux_loss_weight(),
          .aux_loss_per_sequence = patch.aux_loss_per_sequence(),
          .z_loss_weight = patch.z_loss_weight(),
          .capacity_factor = patch.capacity_factor(),
          .drop_by_position = patch.drop_by_position(),
          .group_score_experts = patch.group_score_experts(),
          .in_turn = patch.in_turn()};
}

double YarnGain(const v1::Args& args, double coefficient) {
  if (args.rope_scaling_type() != "yarn") return 1;
  return 1 + 0.1 * coefficient * std::log(args.rope_scaling_factor());
}

kernels::RotarySpec RotarySpecOf(const v1::Args& args, const v1::LayerSpecPatch& spec) {
  using Patch = v1::LayerSpecPatch::Rotary;
  using Scaling = kernels::RotarySpec::Scaling;
  const Patch& patch = spec.rotation();
  const bool yarn = patch.scaling() == Patch::SCALING_YARN;
  const Scaling other =
      patch.scaling() == Patch::SCALING_LLAMA3 ? Scaling::kLlama3 : Scaling::kNone;
  return {.base = args.rotary_base(),
          .channels = patch.channels(),
          .first_channel = spec.latent_attention().still_channels(),
          .interleaved = patch.interleaved(),
          .scaling = yarn ? Scaling::kYarn : other,
          .factor = args.rope_scaling_factor(),
          .original_length = static_cast<double>(args.original_max_position_embeddings()),
          .slow = yarn ? args.beta_slow() : args.low_freq_factor(),
          .fast = yarn ? args.beta_fast() : args.high_freq_factor(),
          .gain = YarnGain(args, args.rope_scaling_mscale()) /
                  YarnGain(args, args.rope_scaling_mscale_all_dim())};
}

model::Scales ScalesOf(const v1::EmbeddingPatch& patch) {
  const auto factor = [](double value) { return value == 0 ? 1 : value; };
  return {factor(patch.word_scale()), factor(patch.sum_scale()), factor(patch.logit_scale()),
          patch.logit_cap()};
}

model::DocumentRules DocumentRulesOf(const v1::Plan& plan) {
  const v1::DocumentsPatch& patch = PatchOrEmpty(plan, v1::Patch::kDocuments).documents();
  return {plan.args().eod_id(), patch.fixed_length(), patch.reset_attention(),
          patch.reset_positions(), patch.mask_loss()};
}

optim::OptimizerConfig OptimizerConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::Patch* rule = FindPatch(plan, v1::Patch::kUpdateRule);
  return {.beta1 = args.adam_beta1(),
          .beta2 = args.adam_beta2(),
          .epsilon = args.adam_eps(),
          .weight_decay = args.weight_decay(),
          .clip_norm = args.clip_grad(),
          .residual_masters = HasPatch(plan, v1::Patch::kMasterWeights),
          .first_moment = FirstMomentFormatOf(plan),
          .second_moment = SecondMomentFormatOf(plan),
          .rounding_key = layout::RandomKey{static_cast<uint64_t>(args.seed())}.With("moments"),
          .average_decay =
              rule != nullptr ? std::optional(rule->update_rule().ema_decay()) : std::nullopt};
}

}  // namespace

absl::Status CheckPatchesAreKnown(const v1::Plan& plan) {
  for (const v1::Patch& patch : plan.patches()) {
    if (patch.settings_case() != v1::Patch::SETTINGS_NOT_SET) continue;
    return absl::UnimplementedError(absl::StrFormat(
        "This trainer does not know the patch %s of the feature %s. Upgrade the worker.",
        Quoted(patch.target()), Quoted(patch.feature())));
  }
  return absl::OkStatus();
}

model::ModelConfig ModelConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::LayerSpecPatch& spec = PatchOrEmpty(plan, v1::Patch::kLayerSpec).layer_spec();
  const double all_channels_gain =
      spec.has_latent_attention() ? YarnGain(args, args.rope_scaling_mscale_all_dim()) : 1;
  return {
      .shape = ShapeOf(plan),
      .bf16 = args.bf16(),
      .bf16_gradients = HasPatch(plan, v1::Patch::kGradientType),
      .splits_sequence = SplitsSequence(plan),
      .seed = static_cast<uint64_t>(args.seed()),
      .sequence = args.seq_length(),
      .init_deviation = args.init_method_std(),
      .norm_epsilon = args.norm_epsilon(),
      .rotary = RotarySpecOf(args, spec),
      .attention_gain = all_channels_gain * all_channels_gain,
      .hidden_dropout = args.hidden_dropout(),
      .attention_dropout = args.attention_dropout(),
      .router = RouterConfigOf(PatchOrEmpty(plan, v1::Patch::kRouter).router()),
      .scales = ScalesOf(PatchOrEmpty(plan, v1::Patch::kEmbedding).embedding()),
      .documents = DocumentRulesOf(plan),
      .spare_slots = SpareSlotsOf(plan),
      .layers_recomputing_activation = LayersRecomputingActivation(plan),
      .recomputed_groups = RecomputedGroups(plan),
  };
}

EngineConfig EngineConfigOf(const v1::Plan& plan) {
  return {.model = ModelConfigOf(plan),
          .layout = LayoutOptionsOf(plan),
          .optimizer = OptimizerConfigOf(plan),
          .overlap_reduce = plan.args().overlap_grad_reduce(),
          .gather = {.overlap = plan.args().overlap_param_gather(),
                     .learn_order = HasPatch(plan, v1::Patch::kGatherOrder)}};
}

optim::Schedule ScheduleOf(const v1::Args& args) {
  using Decay = optim::Schedule::Decay;
  using FinalDecay = optim::Schedule::FinalDecay;
  const std::map<std::string, Decay> decays = {{"constant", Decay::kConstant},
                                               {"linear", Decay::kLinear},
                                               {"cosine", Decay::kCosine},
                                               {"inverse-square-root", Decay::kInverseSquareRoot},
                                               {"WSD", Decay::kWsd}};
  const std::map<std::string, FinalDecay> final_decays = {{"exponential", FinalDecay::kExponential},
                                                          {"linear", FinalDecay::kLinear},
                                                          {"cosine", FinalDecay::kCosine},
                                                          {"minus_sqrt", FinalDecay::kMinusSqrt}};
  const auto samples = [&args](int64_t steps) {
    return static_cast<double>(steps * args.global_batch_size());
  };
  const double decay_samples = samples(args.lr_decay_iters());
  return {.initial = args.lr_warmup_init(),
          .peak = args.lr(),
          .minimum = args.min_lr(),
          .warmup_samples = args.has_lr_warmup_fraction()
                                ? args.lr_warmup_fraction() * decay_samples
                                : samples(args.lr_warmup_iters()),
          .decay_samples = decay_samples,
          .decay = decays.at(args.lr_decay_style()),
          .final_samples = samples(args.lr_wsd_decay_iters()),
          .final_decay = final_decays.at(args.lr_wsd_decay_style())};
}

}  // namespace ballast::trainer
