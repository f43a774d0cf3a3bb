// The "model" feature describes the tokenizer, the embedding and the layers. It is always active.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/attention.h"
#include "features/model/experts.h"
#include "features/model/layers.h"
#include "features/model/prediction.h"
#include "features/model/windows.h"
#include "features/rules/rules.h"
#include "layout/tensors.h"
#include "plan/data.h"
#include "plan/model_flags.h"
#include "plan/semantics.h"

namespace ballast::features {
namespace {

int PositionRows(const v1::Args& args) {
  return args.position_embedding_type() == "learned_absolute" ? args.max_position_embeddings() : 0;
}

void CheckEmptyLayers(Job& job) {
  if (const auto empty = EmptyLayers(job.args()); !empty.ok()) {
    job.Error({"noop-layers", "num-layers"}, empty.status().message());
  }
}

void CheckMlp(Job& job) {
  const FlagNames choices = {"swiglu",      "geglu",        "gelu-tanh",
                             "quick-geglu", "squared-relu", "openai-gelu"};
  for (size_t first = 0; first < choices.size(); ++first) {
    for (size_t second = first + 1; second < choices.size(); ++second)
      job.Excludes(choices[first], choices[second], "both choose the activation");
  }
  const bool is_gated = plan::HasGatedMlp(job.args());
  job.WarnIfIdle({"activation-func-clamp-value"}, is_gated, "swiglu");
  job.WarnIfIdle({"glu-linear-offset"}, is_gated || job.args().glu_linear_offset() == 0, "swiglu");
  v1::Args& args = job.mutable_args();
  if (args.has_ffn_hidden_size() || !args.has_hidden_size()) return;
  const int wide = 4 * args.hidden_size();
  args.set_ffn_hidden_size(args.swiglu() ? std::max(64, wide * 2 / 3 / 64 * 64) : wide);
}

void CheckTensorSizes(Job& job) {
  const v1::Args& args = job.args();
  const bool has_dense_layers = std::ranges::count(LayerKinds(args), LayerKind::kDense) > 0;
  const bool latent = args.multi_latent_attention();
  const int64_t head_dim =
      latent ? args.qk_head_dim() + std::max(args.qk_pos_emb_head_dim(), args.v_head_dim())
             : args.kv_channels();
  // Under latent attention, an up-projection has a latent's rank in place of the hidden size.
  const int64_t columns = std::max(
      {args.hidden_size(), latent ? args.q_lora_rank() : 0, latent ? args.kv_lora_rank() : 0});
  const std::pair<const char*, int64_t> heights[] = {
      {"padded-vocab-size", args.padded_vocab_size()},
      {"max-position-embeddings", PositionRows(args)},
      {"num-attention-heads", args.num_attention_heads() * head_dim},
      {"mtp-num-layers", args.mtp_num_layers() > 0 ? 2 * args.hidden_size() : 0},
      {"kv-lora-rank", latent ? args.kv_lora_rank() + args.qk_pos_emb_head_dim() : 0},
      {"q-lora-rank", latent ? args.q_lora_rank() : 0},
      {"ffn-hidden-size", has_dense_layers ? args.ffn_hidden_size() : 0},
      {"moe-ffn-hidden-size", args.moe_ffn_hidden_size()},
      {"moe-shared-expert-intermediate-size", args.moe_shared_expert_intermediate_size()},
  };
  for (const auto& [flag, rows] : heights) {
    if (rows * columns <= layout::kMaxTensorElements) continue;
    job.Error({flag, "hidden-size"},
              absl::StrFormat("A matrix of %d x %d has more than 2^32 elements. Lower --%s or "
                              "--hidden-size.",
                              rows, columns, flag));
  }
}

void CheckModel(Job& job) {
  CheckVocabulary(job);
  CheckEmptyLayers(job);
  CheckAttention(job);
  CheckPrediction(job);
  CheckWindows(job);
  CheckMlp(job);
  CheckExperts(job);
  CheckTensorSizes(job);
}

v1::LayerSpecPatch::Activation ActivationOf(const v1::Args& args) {
  if (args.swiglu()) return v1::LayerSpecPatch::ACTIVATION_SWIGLU;
  if (args.geglu()) return v1::LayerSpecPatch::ACTIVATION_GEGLU;
  if (args.gelu_tanh()) return v1::LayerSpecPatch::ACTIVATION_GEGLU_TANH;
  if (args.quick_geglu()) return v1::LayerSpecPatch::ACTIVATION_QUICK_GEGLU;
  if (args.squared_relu()) return v1::LayerSpecPatch::ACTIVATION_SQUARED_RELU;
  return args.openai_gelu() ? v1::LayerSpecPatch::ACTIVATION_GELU_TANH
                            : v1::LayerSpecPatch::ACTIVATION_GELU;
}

// Gemma rounds its factor, the square root of the width, to the weights' type.
double EmbeddingScale(const v1::Args& args) {
  if (!args.bf16() || !plan::FollowsMegatron(args) ||
      args.scale_emb() != std::sqrt(args.hidden_size()))
    return args.scale_emb();
  constexpr int kBf16Bits = 8;
  int exponent = 0;
  const double fraction = std::frexp(args.scale_emb(), &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, kBf16Bits)), exponent - kBf16Bits);
}

Patches ModelPatches(const v1::Args& args) {
  Patches patches(3);
  *patches[0].mutable_tokenizer() = plan::TokenizerOf(args);

  v1::EmbeddingPatch& embedding = *patches[1].mutable_embedding();
  embedding.set_rows(args.padded_vocab_size());
  embedding.set_position_rows(PositionRows(args));
  embedding.set_tied(!args.untie_embeddings_and_output_weights());
  if (args.embedding_multiplier_scale() != 1)
    embedding.set_word_scale(args.embedding_multiplier_scale());
  embedding.set_sum_scale(EmbeddingScale(args));
  // The output layer has no bias, so scaling its input is scaling its logits.
  double logit_scale = args.has_output_multiplier_scale() ? args.output_multiplier_scale() : 1;
  if (args.has_dim_model_base()) logit_scale *= 1.0 * args.dim_model_base() / args.hidden_size();
  if (logit_scale != 1) embedding.set_logit_scale(logit_scale);
  embedding.set_logit_cap(args.output_logit_softcapping());

  v1::LayerSpecPatch& spec = *patches[2].mutable_layer_spec();
  spec.set_norm(args.normalization() == "RMSNorm" ? v1::LayerSpecPatch::NORM_RMS
                                                  : v1::LayerSpecPatch::NORM_LAYER);
  spec.set_activation(ActivationOf(args));
  spec.set_linear_bias(!args.disable_bias_linear());
  spec.set_qkv_bias(!args.disable_bias_linear() || args.add_qkv_bias());
  spec.set_empty_layers(
      static_cast<int32_t>(std::ranges::count(LayerKinds(args), LayerKind::kEmpty)));
  spec.set_prediction_layers(args.mtp_num_layers());
  DescribeAttention(args, spec);
  const Windows windows = WindowsOf(args);
  spec.set_window(windows.keys);
  spec.mutable_windowed_layers()->Assign(windows.layers.begin(), windows.layers.end());
  if (args.has_num_experts()) {
    v1::Patch router;
    DescribeExperts(args, spec, *router.mutable_router());
    patches.push_back(std::move(router));
  }
  return patches;
}

}  // namespace

Feature ModelFeature() {
  return {.name = "model", .level = 0, .check = CheckModel, .patches = ModelPatches};
}

}  // namespace ballast::features
