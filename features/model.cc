// "model": the tokenizer, the embedding and the layers. It is always active.
#include <algorithm>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "common/plan_layout.h"
#include "features/experts.h"
#include "features/feature.h"
#include "features/rules.h"
#include "layout/range.h"
#include "layout/tensors.h"

namespace ballast::features {
namespace {

int KeyValueHeads(const v1::Args& args) {
  return args.group_query_attention() ? args.num_query_groups() : args.num_attention_heads();
}

bool IsRotary(const v1::Args& args) { return args.position_embedding_type() == "rope"; }

int PositionRows(const v1::Args& args) {
  return args.position_embedding_type() == "learned_absolute" ? args.max_position_embeddings() : 0;
}

void CheckPositions(Job& job) {
  v1::Args& args = job.mutable_args();
  if (args.use_rotary_position_embeddings()) args.set_position_embedding_type("rope");
  job.WarnIfIdle({"rotary-base"}, IsRotary(args), "position-embedding-type", "rope");
  if (!args.has_max_position_embeddings() && args.has_seq_length()) {
    args.set_max_position_embeddings(args.seq_length());
  }
  if (args.seq_length() > args.max_position_embeddings()) {
    job.Error({"seq-length", "max-position-embeddings"},
              absl::StrFormat("--seq-length %d is above --max-position-embeddings %d. Raise the "
                              "second, or remove it.",
                              args.seq_length(), args.max_position_embeddings()));
  }
}

void CheckAttention(Job& job) {
  v1::Args& args = job.mutable_args();
  job.WarnIfIdle({"num-query-groups"}, args.group_query_attention(), "group-query-attention");
  if (!job.Usable({"num-attention-heads"})) return;
  const int heads = args.num_attention_heads();
  if (heads % KeyValueHeads(args) != 0) {
    job.Error({"num-attention-heads", "num-query-groups"},
              absl::StrFormat("--num-attention-heads %d is not a multiple of --num-query-groups "
                              "%d. Choose a number of groups that divides %d.",
                              heads, args.num_query_groups(), heads));
  }
  if (!args.has_kv_channels() && job.Usable({"hidden-size", "kv-channels"})) {
    if (args.hidden_size() % heads != 0) {
      job.Error({"hidden-size", "num-attention-heads"},
                absl::StrFormat("--hidden-size %d is not a multiple of --num-attention-heads %d. "
                                "Change one of them, or set --kv-channels.",
                                args.hidden_size(), heads));
      return;
    }
    args.set_kv_channels(args.hidden_size() / heads);
  }
  if (IsRotary(args) && args.kv_channels() % 2 != 0) {
    job.Error({"kv-channels", "position-embedding-type"},
              absl::StrFormat("Rotary positions turn pairs of channels, and a head has %d. Set an "
                              "even --kv-channels.",
                              args.kv_channels()));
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
  const bool has_dense_layers = !args.has_num_experts() || args.moe_layer_freq() != "1";
  const std::pair<const char*, int64_t> heights[] = {
      {"padded-vocab-size", args.padded_vocab_size()},
      {"max-position-embeddings", PositionRows(args)},
      {"num-attention-heads", int64_t{args.num_attention_heads()} * args.kv_channels()},
      {"ffn-hidden-size", has_dense_layers ? args.ffn_hidden_size() : 0},
      {"moe-ffn-hidden-size", args.moe_ffn_hidden_size()},
      {"moe-shared-expert-intermediate-size", args.moe_shared_expert_intermediate_size()},
  };
  for (const auto& [flag, rows] : heights) {
    if (rows * args.hidden_size() <= layout::kMaxTensorElements) continue;
    job.Error({flag, "hidden-size"},
              absl::StrFormat("A matrix of %d x %d has more than 2^32 elements. Lower --%s or "
                              "--hidden-size.",
                              rows, args.hidden_size(), flag));
  }
}

void Check(Job& job) {
  CheckVocabulary(job);
  CheckPositions(job);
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

Patches MakePatches(const v1::Args& args) {
  Patches patches(3);
  *patches[0].mutable_tokenizer() = TokenizerOf(args);

  v1::EmbeddingPatch& embedding = *patches[1].mutable_embedding();
  embedding.set_rows(args.padded_vocab_size());
  embedding.set_position_rows(PositionRows(args));
  embedding.set_tied(!args.untie_embeddings_and_output_weights());

  v1::LayerSpecPatch& spec = *patches[2].mutable_layer_spec();
  spec.set_norm(args.normalization() == "RMSNorm" ? v1::LayerSpecPatch::NORM_RMS
                                                  : v1::LayerSpecPatch::NORM_LAYER);
  spec.set_activation(ActivationOf(args));
  spec.set_qk_norm(args.qk_layernorm());
  spec.set_rotary(IsRotary(args));
  spec.set_linear_bias(!args.disable_bias_linear());
  spec.set_qkv_bias(!args.disable_bias_linear() || args.add_qkv_bias());
  spec.set_key_value_heads(KeyValueHeads(args));
  if (args.has_num_experts()) {
    v1::Patch router;
    DescribeExperts(args, spec, *router.mutable_router());
    patches.push_back(std::move(router));
  }
  return patches;
}

}  // namespace

Feature ModelFeature() {
  return {.name = "model", .level = 0, .check = Check, .patches = MakePatches};
}

}  // namespace ballast::features
