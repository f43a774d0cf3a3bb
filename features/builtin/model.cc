// The "model" feature describes the tokenizer, the embedding and the layers. It is always active.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_format.h"
#include "features/builtin/builtin.h"
#include "features/model/attention.h"
#include "features/model/experts.h"
#include "features/model/layers.h"
#include "features/rules/rules.h"
#include "layout/tensors.h"
#include "plan/data.h"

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
  job.Excludes("swiglu", "openai-gelu", "both choose the activation");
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
  CheckMlp(job);
  CheckExperts(job);
  CheckTensorSizes(job);
}

v1::LayerSpecPatch::Activation ActivationOf(const v1::Args& args) {
  if (args.swiglu()) return v1::LayerSpecPatch::ACTIVATION_SWIGLU;
  return args.openai_gelu() ? v1::LayerSpecPatch::ACTIVATION_GELU_TANH
                            : v1::LayerSpecPatch::ACTIVATION_GELU;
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
  embedding.set_sum_scale(args.scale_emb());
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
  DescribeAttention(args, spec);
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
