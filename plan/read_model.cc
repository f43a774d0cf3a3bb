// The part of `read.h` that describes the model.
#include <cmath>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "plan/internal_patches.h"
#include "plan/read.h"

namespace ballast::plan {
namespace {

const v1::LayerSpecPatch& LayerSpecOf(const v1::Plan& plan) {
  return PatchAt(plan, v1::Patch::kLayerSpec).layer_spec();
}

layout::Activation ActivationOf(const v1::LayerSpecPatch& spec) {
  switch (spec.activation()) {
    case v1::LayerSpecPatch::ACTIVATION_SWIGLU:
      return layout::Activation::kSwiglu;
    case v1::LayerSpecPatch::ACTIVATION_GELU_TANH:
      return layout::Activation::kGeluTanh;
    case v1::LayerSpecPatch::ACTIVATION_GEGLU:
      return layout::Activation::kGeglu;
    case v1::LayerSpecPatch::ACTIVATION_GEGLU_TANH:
      return layout::Activation::kGegluTanh;
    case v1::LayerSpecPatch::ACTIVATION_QUICK_GEGLU:
      return layout::Activation::kQuickGeglu;
    case v1::LayerSpecPatch::ACTIVATION_SQUARED_RELU:
      return layout::Activation::kSquaredRelu;
    default:
      return layout::Activation::kGelu;
  }
}

template <typename Layers>
std::set<int> CountedFromZero(const Layers& counted_from_one) {
  std::set<int> layers;
  for (const int layer : counted_from_one) layers.insert(layer - 1);
  return layers;
}

bool IsYarn(const v1::LayerSpecPatch& spec) {
  return spec.rotation().scaling() == v1::LayerSpecPatch::Rotary::SCALING_YARN;
}

// YaRN's attention temperature, 1 + 0.1 * coefficient * ln(factor).
double YarnMscale(const v1::Plan& plan, double coefficient) {
  if (!IsYarn(LayerSpecOf(plan))) return 1;
  return 1 + 0.1 * coefficient * std::log(plan.args().rope_scaling_factor());
}

RopeConfig RopeConfigOf(const v1::Plan& plan) {
  using Scaling = RopeConfig::Scaling;
  const v1::Args& args = plan.args();
  const v1::LayerSpecPatch& spec = LayerSpecOf(plan);
  const bool yarn = IsYarn(spec);
  Scaling other = Scaling::kNone;
  if (spec.rotation().scaling() == v1::LayerSpecPatch::Rotary::SCALING_LLAMA3)
    other = Scaling::kLlama3;
  if (spec.rotation().scaling() == v1::LayerSpecPatch::Rotary::SCALING_LINEAR)
    other = Scaling::kLinear;
  return {.base = args.rotary_base(),
          .dims = spec.rotation().channels(),
          .first_dim = spec.latent_attention().still_channels(),
          .interleaved = spec.rotation().interleaved(),
          .scaling = yarn ? Scaling::kYarn : other,
          .factor = args.rope_scaling_factor(),
          .original_length = static_cast<double>(args.original_max_position_embeddings()),
          .beta_slow = yarn ? args.beta_slow() : args.low_freq_factor(),
          .beta_fast = yarn ? args.beta_fast() : args.high_freq_factor(),
          .mscale = YarnMscale(plan, args.rope_scaling_mscale()) /
                    YarnMscale(plan, args.rope_scaling_mscale_all_dim()),
          .rounds_ramp = !args.no_yarn_correction_range_round_to_int()};
}

std::optional<RopeConfig> WindowRopeOf(const v1::Plan& plan) {
  if (!plan.args().has_window_rotary_base()) return std::nullopt;
  const RopeConfig rope = RopeConfigOf(plan);
  return RopeConfig{.base = plan.args().window_rotary_base(),
                    .dims = rope.dims,
                    .first_dim = rope.first_dim,
                    .interleaved = rope.interleaved};
}

layout::Sinks SinksOf(const v1::Args& args) {
  if (args.softmax_type() == "vanilla") return layout::Sinks::kNone;
  return args.softmax_type() == "learnable" ? layout::Sinks::kLearnt : layout::Sinks::kZero;
}

// DeepSeek's latent attention scales its scores by the square of YaRN's `mscale_all_dim` term.
double SoftmaxScaleFactorOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  double factor = args.has_softmax_scale_factor() ? args.softmax_scale_factor() : 1;
  if (args.has_query_pre_attn_scalar())
    factor *= std::sqrt(static_cast<double>(ShapeOf(plan).head_dim) / args.query_pre_attn_scalar());
  if (!LayerSpecOf(plan).has_latent_attention()) return factor;
  const double mscale = YarnMscale(plan, plan.args().rope_scaling_mscale_all_dim());
  return factor * mscale * mscale;
}

RouterConfig RouterConfigOf(const v1::RouterPatch& patch) {
  using Scores = RouterConfig::Scores;
  Scores scores = Scores::kSoftmax;
  if (patch.scores() == v1::RouterPatch::SCORES_PRE_SOFTMAX) scores = Scores::kPreSoftmax;
  if (patch.scores() == v1::RouterPatch::SCORES_SIGMOID) scores = Scores::kSigmoid;
  return {.scores = scores,
          .scaling_factor = patch.scaling_factor(),
          .bias_update_rate = patch.bias_update_rate(),
          .num_groups = patch.groups(),
          .group_topk = patch.groups_kept(),
          .capacity_factor = patch.capacity_factor(),
          .drop_by_position = patch.drop_by_position(),
          .position_major = patch.position_major(),
          .group_score_experts = patch.group_score_experts(),
          .round_robin = patch.in_turn()};
}

std::optional<layout::Lora> LoraOf(const v1::Plan& plan) {
  if (!HasPatch(plan, v1::Patch::kLora)) return std::nullopt;
  const v1::LoraPatch& patch = PatchAt(plan, v1::Patch::kLora).lora();
  return layout::Lora{.rank = plan.args().lora_r(),
                      .scale = plan.args().lora_alpha() / plan.args().lora_r(),
                      .targets = {patch.targets().begin(), patch.targets().end()},
                      .expert_fc1_rank = patch.expert_fc1_rank()};
}

std::optional<DpoConfig> DpoConfigOf(const v1::Plan& plan) {
  if (!PatchAt(plan, v1::Patch::kConversations).conversations().pairs()) return std::nullopt;
  using enum DpoConfig::Loss;
  const v1::Args& args = plan.args();
  const DpoConfig::Loss other = args.dpo_loss_type() == "hinge" ? kHinge : kSigmoid;
  return DpoConfig{.loss = args.dpo_loss_type() == "ipo" ? kIpo : other,
                   .beta = args.dpo_beta(),
                   .smoothing = args.dpo_label_smoothing(),
                   .sft_weight = args.pref_ftx(),
                   .shares_base = HasPatch(plan, v1::Patch::kLora) && args.ref_model().empty()};
}

// A term whose coefficient is 0 is neither computed nor reported.
std::vector<LossTerm> LossTermsOf(const v1::Plan& plan) {
  const v1::RouterPatch& router = PatchAt(plan, v1::Patch::kRouter).router();
  std::vector<LossTerm> terms = {
      kLmLoss,
      (router.aux_loss_per_sequence() ? kSeqAuxLoss : kAuxLoss).Times(router.aux_loss_weight()),
      kZLoss.Times(router.z_loss_weight()),
  };
  const bool has_moe_layers = !ShapeOf(plan).MoeLayers().empty();
  std::erase_if(terms, [has_moe_layers](const LossTerm& term) {
    return term.coefficient == 0 || (term.per_moe_layer && !has_moe_layers);
  });
  // The modules run even at a weight of 0, since their routers' losses count.
  if (LayerSpecOf(plan).prediction_layers() > 0)
    terms.push_back(kMtpLoss.Times(plan.args().mtp_loss_scaling_factor()));
  if (DpoConfigOf(plan)) terms.insert(terms.end(), {kRewardMargin, kRewardAccuracy});
  return terms;
}

Scales ScalesOf(const v1::EmbeddingPatch& patch) {
  const auto factor = [](double value) { return value == 0 ? 1 : value; };
  return {factor(patch.word_scale()), factor(patch.sum_scale()), factor(patch.logit_scale()),
          patch.logit_cap()};
}

DocumentRules DocumentRulesOf(const v1::Plan& plan) {
  const v1::DocumentsPatch& patch = PatchAt(plan, v1::Patch::kDocuments).documents();
  return {plan.args().eod_id(), patch.fixed_length(), patch.reset_attention(),
          patch.reset_positions(), patch.mask_loss()};
}

// A group ends where a model chunk does, since another pipeline stage runs the next layer.
std::vector<layout::Range> RecomputedGroupsOf(const v1::Plan& plan) {
  const auto& patch = PatchAt(plan, v1::Patch::kLayerCheckpointing).layer_checkpointing();
  std::set<int> chunk_starts;
  for (int start = 0;
       const int layers : PatchAt(plan, v1::Patch::kPipeline).pipeline().chunk_layers()) {
    chunk_starts.insert(start += layers);
  }
  std::vector<layout::Range> groups;
  for (const int layer : patch.layers()) {
    if (groups.empty() || groups.back().size() >= patch.group_size() ||
        chunk_starts.contains(layer - 1)) {
      groups.push_back({layer - 1, layer - 1});
    }
    groups.back().end = layer;
  }
  return groups;
}

}  // namespace

layout::ModelShape ShapeOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::EmbeddingPatch& embedding = PatchAt(plan, v1::Patch::kEmbedding).embedding();
  const v1::LayerSpecPatch& spec = LayerSpecOf(plan);
  std::optional<layout::LatentAttention> latent;
  if (const auto& own = spec.latent_attention(); spec.has_latent_attention()) {
    latent = {own.query_rank(), own.key_value_rank(), own.still_channels(), own.value_channels()};
  }
  return {
      .layers = args.num_layers() - spec.empty_layers() + spec.prediction_layers(),
      .hidden = args.hidden_size(),
      .heads = args.num_attention_heads(),
      .key_value_heads = spec.key_value_heads(),
      .head_dim =
          latent ? latent->qk_nope_head_dim + spec.rotation().channels() : args.kv_channels(),
      .ffn = args.ffn_hidden_size(),
      .experts = args.num_experts(),
      .expert_ffn = args.moe_ffn_hidden_size(),
      .top_k = args.moe_router_topk(),
      .vocabulary = embedding.rows(),
      .max_position_embeddings = embedding.position_rows(),
      .tied_output = embedding.tied(),
      .norm = spec.norm() == v1::LayerSpecPatch::NORM_RMS ? layout::NormKind::kRmsNorm
                                                          : layout::NormKind::kLayerNorm,
      .activation = ActivationOf(spec),
      .qk_norm = spec.qk_norm(),
      .rotary = spec.rotary(),
      .linear_bias = spec.linear_bias(),
      .qkv_bias = spec.qkv_bias(),
      .dense_layers = CountedFromZero(spec.dense_layers()),
      .shared_ffn = spec.shared_expert_width(),
      .shared_gate = spec.shared_expert_gate(),
      .expert_bias = PatchAt(plan, v1::Patch::kRouter).router().has_bias_update_rate(),
      .qk_norm_across_heads = spec.qk_norm_across_heads(),
      .latent = latent,
      .lora = LoraOf(plan),
      .window = spec.window(),
      .windowed_layers = CountedFromZero(spec.windowed_layers()),
      .sinks = SinksOf(args),
      .output_gate = args.attention_output_gate(),
      .branch_norms = args.post_norm(),
      .gains_less_one = args.apply_layernorm_1p(),
      .prediction_layers = spec.prediction_layers(),
  };
}

ModelConfig ModelConfigOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  return {
      .shape = ShapeOf(plan),
      .bf16 = args.bf16(),
      .bf16_gradients = HasPatch(plan, v1::Patch::kGradientType),
      .sequence_parallel =
          PatchAt(plan, v1::Patch::kTensorSplit).tensor_split().sequence_parallel(),
      .seed = static_cast<uint64_t>(args.seed()),
      .seq_length = args.seq_length(),
      .init_std = args.init_method_std(),
      .norm_epsilon = args.norm_epsilon(),
      .rope = RopeConfigOf(plan),
      .softmax_scale_factor = SoftmaxScaleFactorOf(plan),
      .score_cap = args.attn_logit_softcapping(),
      .window_rope = WindowRopeOf(plan),
      .glu_clamp = args.has_activation_func_clamp_value() ? args.activation_func_clamp_value()
                                                          : std::numeric_limits<double>::infinity(),
      .glu_offset = args.glu_linear_offset(),
      .hidden_dropout = args.hidden_dropout(),
      .attention_dropout = args.attention_dropout(),
      .router = RouterConfigOf(PatchAt(plan, v1::Patch::kRouter).router()),
      .loss_terms = LossTermsOf(plan),
      .scales = ScalesOf(PatchAt(plan, v1::Patch::kEmbedding).embedding()),
      .documents = DocumentRulesOf(plan),
      .conversations = HasPatch(plan, v1::Patch::kConversations),
      .dpo = DpoConfigOf(plan),
      .spare_slots = PatchAt(plan, v1::Patch::kExpertReplicas).expert_replicas().spare_slots(),
      .layers_recomputing_activation =
          CountedFromZero(PatchAt(plan, v1::Patch::kMlpActivation).mlp_activation().layers()),
      .recomputed_groups = RecomputedGroupsOf(plan),
  };
}

}  // namespace ballast::plan
