#include "common/plan_layout.h"

namespace ballast {
namespace {

layout::Activation ActivationOf(const v1::LayerSpecPatch& spec) {
  switch (spec.activation()) {
    case v1::LayerSpecPatch::ACTIVATION_SWIGLU:
      return layout::Activation::kSwiglu;
    case v1::LayerSpecPatch::ACTIVATION_GELU_TANH:
      return layout::Activation::kGeluTanh;
    default:
      return layout::Activation::kGelu;
  }
}

}  // namespace

const v1::Patch* FindPatch(const v1::Plan& plan, v1::Patch::SettingsCase target) {
  for (const v1::Patch& patch : plan.patches()) {
    if (patch.settings_case() == target) return &patch;
  }
  return nullptr;
}

const v1::Patch& PatchOrEmpty(const v1::Plan& plan, v1::Patch::SettingsCase target) {
  const v1::Patch* patch = FindPatch(plan, target);
  return patch != nullptr ? *patch : v1::Patch::default_instance();
}

layout::ModelShape ShapeOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::EmbeddingPatch& embedding = PatchOrEmpty(plan, v1::Patch::kEmbedding).embedding();
  const v1::LayerSpecPatch& spec = PatchOrEmpty(plan, v1::Patch::kLayerSpec).layer_spec();
  return {
      .layers = args.num_layers(),
      .hidden = args.hidden_size(),
      .heads = args.num_attention_heads(),
      .key_value_heads = spec.key_value_heads(),
      .head_size = args.kv_channels(),
      .ffn = args.ffn_hidden_size(),
      .experts = args.num_experts(),
      .expert_ffn = args.moe_ffn_hidden_size(),
      .top_k = args.moe_router_topk(),
      .vocabulary = embedding.rows(),
      .position_rows = embedding.position_rows(),
      .tied_output = embedding.tied(),
      .norm = spec.norm() == v1::LayerSpecPatch::NORM_RMS ? layout::NormKind::kRmsNorm
                                                          : layout::NormKind::kLayerNorm,
      .activation = ActivationOf(spec),
      .qk_norm = spec.qk_norm(),
      .rotary = spec.rotary(),
      .linear_bias = spec.linear_bias(),
      .qkv_bias = spec.qkv_bias(),
  };
}

layout::RankGrid GridOf(const v1::Plan& plan, int rank) {
  return {plan.world_size(), plan.args().expert_model_parallel_size(), rank};
}

layout::LayoutOptions LayoutOptionsOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  return {.sharded = args.use_distributed_optimizer(),
          .bucket_elements = args.overlap_grad_reduce() ? args.ddp_bucket_size() : 0};
}

}  // namespace ballast
