#include "common/plan_layout.h"

#include <algorithm>
#include <utility>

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

layout::MomentFormat FormatOf(const v1::MomentPatch& patch) {
  if (patch.format() == v1::MomentPatch::FORMAT_FP8) return layout::MomentFormat::kFp8;
  return patch.format() == v1::MomentPatch::FORMAT_BF16 ? layout::MomentFormat::kBf16
                                                        : layout::MomentFormat::kFp32;
}

const v1::TensorSplitPatch& TensorSplitOf(const v1::Plan& plan) {
  return PatchOrEmpty(plan, v1::Patch::kTensorSplit).tensor_split();
}

const v1::PipelinePatch& PipelineOf(const v1::Plan& plan) {
  return PatchOrEmpty(plan, v1::Patch::kPipeline).pipeline();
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

v1::Args SuppliedFlags(v1::Args model, bool job_names_tokenizer) {
  if (!job_names_tokenizer) return model;
  model.clear_tokenizer_type();
  model.clear_tokenizer_model();
  model.clear_tokenizer_name_or_path();
  model.clear_vocab_file();
  model.clear_merge_file();
  model.clear_eod_id();
  model.clear_vocab_size();
  return model;
}

v1::TokenizerPatch TokenizerOf(const v1::Args& args) {
  v1::TokenizerPatch tokenizer;
  tokenizer.set_type(args.tokenizer_type());
  tokenizer.set_vocab_size(args.vocab_size());
  if (args.has_eod_id()) tokenizer.set_end_of_document(args.eod_id());
  if (args.tokenizer_type() == "GPT2BPETokenizer") {
    tokenizer.set_path(args.vocab_file());
    tokenizer.set_merges_path(args.merge_file());
  } else if (args.tokenizer_type() != "ByteTokenizer" && args.tokenizer_type() != "NullTokenizer") {
    tokenizer.set_path(args.has_tokenizer_name_or_path() ? args.tokenizer_name_or_path()
                                                         : args.tokenizer_model());
  }
  return tokenizer;
}

layout::ModelShape ShapeOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const v1::EmbeddingPatch& embedding = PatchOrEmpty(plan, v1::Patch::kEmbedding).embedding();
  const v1::LayerSpecPatch& spec = PatchOrEmpty(plan, v1::Patch::kLayerSpec).layer_spec();
  std::set<int> dense_layers;
  for (const int layer : spec.dense_layers()) dense_layers.insert(layer - 1);
  std::optional<layout::LatentAttention> latent;
  if (const auto& own = spec.latent_attention(); spec.has_latent_attention()) {
    latent = {own.query_rank(), own.key_value_rank(), own.still_channels(), own.value_channels()};
  }
  return {
      .layers = args.num_layers() - spec.empty_layers(),
      .hidden = args.hidden_size(),
      .heads = args.num_attention_heads(),
      .key_value_heads = spec.key_value_heads(),
      .head_size =
          latent ? latent->still_channels + spec.rotation().channels() : args.kv_channels(),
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
      .dense_layers = std::move(dense_layers),
      .shared_ffn = spec.shared_expert_width(),
      .shared_gate = spec.shared_expert_gate(),
      .expert_bias = PatchOrEmpty(plan, v1::Patch::kRouter).router().has_bias_update_rate(),
      .qk_norm_across_heads = spec.qk_norm_across_heads(),
      .latent = latent,
  };
}

layout::RankGrid GridOf(const v1::Plan& plan, int rank) {
  return {.world = plan.world_size(),
          .expert_parallel = plan.args().expert_model_parallel_size(),
          .rank = rank,
          .tensor_parallel = std::max(1, TensorSplitOf(plan).ranks()),
          .stages = std::max(1, PipelineOf(plan).stages())};
}

bool SplitsSequence(const v1::Plan& plan) { return TensorSplitOf(plan).sequence_parallel(); }

layout::LayoutOptions LayoutOptionsOf(const v1::Plan& plan) {
  const v1::Args& args = plan.args();
  const bool sharded = args.use_distributed_optimizer();
  const int pad_elements = args.param_and_grad_buffer_pad() / (args.bf16() ? 2 : 4);
  const auto& chunks = PipelineOf(plan).chunk_layers();
  return {.sharded = sharded,
          .bucket_elements = args.overlap_grad_reduce() ? args.ddp_bucket_size() : 0,
          .shard_multiple = sharded ? std::max(1, pad_elements) : 1,
          .chunk_layers = {chunks.begin(), chunks.end()}};
}

int SpareSlotsOf(const v1::Plan& plan) {
  return PatchOrEmpty(plan, v1::Patch::kExpertReplicas).expert_replicas().spare_slots();
}

layout::MomentFormat FirstMomentFormatOf(const v1::Plan& plan) {
  return FormatOf(PatchOrEmpty(plan, v1::Patch::kFirstMoment).first_moment());
}

layout::MomentFormat SecondMomentFormatOf(const v1::Plan& plan) {
  return FormatOf(PatchOrEmpty(plan, v1::Patch::kSecondMoment).second_moment());
}

std::set<int> LayersRecomputingActivation(const v1::Plan& plan) {
  std::set<int> layers;
  for (const int layer : PatchOrEmpty(plan, v1::Patch::kMlpActivation).mlp_activation().layers()) {
    layers.insert(layer - 1);
  }
  return layers;
}

std::vector<layout::Range> RecomputedGroups(const v1::Plan& plan) {
  const auto& patch = PatchOrEmpty(plan, v1::Patch::kLayerCheckpointing).layer_checkpointing();
  std::set<int> chunk_starts;
  for (int start = 0; const int layers : PipelineOf(plan).chunk_layers()) {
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

}  // namespace ballast
