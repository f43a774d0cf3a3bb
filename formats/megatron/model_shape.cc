#include "formats/megatron/model_shape.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "layout/tensors.h"
#include "plan/model_flags.h"

namespace ballast::megatron {
namespace {

// Megatron saves its patterns evaluated, so these are plain lists.
std::vector<int> NumbersIn(std::string_view text) {
  std::vector<int> numbers;
  for (const std::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) numbers.back() = -1;
  }
  return numbers;
}

// Sets the number of layers and which are dense. Returns false if the pattern does not fit.
bool CountLayers(const v1::Args& args, layout::ModelShape& shape) {
  const std::vector<int> empty = NumbersIn(args.noop_layers());
  const std::set<int> is_empty(empty.begin(), empty.end());
  const std::vector<int> pattern = NumbersIn(args.moe_layer_freq());
  const bool is_list = args.moe_layer_freq().starts_with('[');
  if (is_list ? std::ssize(pattern) != args.num_layers() : pattern.size() != 1 || pattern[0] < 1)
    return false;
  for (int layer = 0; layer < args.num_layers(); ++layer) {
    if (is_empty.contains(layer)) continue;
    const bool chosen = is_list ? pattern[layer] != 0 : layer % pattern[0] == 0;
    if (!chosen || layer < args.first_k_dense_replace()) shape.dense_layers.insert(shape.layers);
    ++shape.layers;
  }
  if (shape.layers == 0) return false;
  // A prediction module's layer is of the same kind as the last.
  for (; shape.prediction_layers < args.mtp_num_layers(); ++shape.prediction_layers) {
    if (shape.dense_layers.contains(shape.layers - 1)) shape.dense_layers.insert(shape.layers);
    ++shape.layers;
  }
  return true;
}

absl::Status Inconsistent(std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat(
      "has saved arguments that describe no model: ", what, ". Use a checkpoint of a GPT model."));
}

// The flags' ranges keep each product small, but not a sum over all layers and experts.
bool IsWithinLimits(const layout::ModelShape& shape) {
  constexpr int64_t kMaxExpertsInModel = 1 << 17;
  if (int64_t{shape.experts} * shape.layers > kMaxExpertsInModel) return false;
  for (const layout::LocalTensor& tensor : layout::ModelTensors(shape)) {
    for (const layout::Subtensor& part : tensor.subtensors) {
      if (part.size() > layout::kMaxTensorElements) return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<layout::ModelShape> ShapeOfSaved(const v1::Args& args) {
  if (args.num_layers() == 0 || args.hidden_size() == 0 || args.ffn_hidden_size() == 0 ||
      args.num_attention_heads() == 0 || args.padded_vocab_size() == 0 ||
      args.max_position_embeddings() == 0) {
    return Inconsistent("the number of layers, a width, the heads or the vocabulary is missing");
  }
  const int heads = args.num_attention_heads();
  const bool learns_positions = args.position_embedding_type() == "learned_absolute";
  layout::ModelShape shape;
  shape.hidden = args.hidden_size();
  shape.heads = heads;
  shape.key_value_heads = args.group_query_attention() ? args.num_query_groups() : heads;
  shape.head_dim = args.has_kv_channels() ? args.kv_channels() : args.hidden_size() / heads;
  shape.ffn = args.ffn_hidden_size();
  shape.experts = args.num_experts();
  shape.expert_ffn = args.moe_ffn_hidden_size();
  shape.vocabulary = args.padded_vocab_size();
  shape.max_position_embeddings = learns_positions ? args.max_position_embeddings() : 0;
  shape.tied_output = !args.untie_embeddings_and_output_weights();
  if (args.normalization() == "RMSNorm") shape.norm = layout::NormKind::kRmsNorm;
  // All gated activations have the same tensors.
  if (plan::HasGatedMlp(args)) shape.activation = layout::Activation::kSwiglu;
  if (args.softmax_type() == "learnable") shape.sinks = layout::Sinks::kLearnt;
  shape.output_gate = args.attention_output_gate();
  shape.branch_norms = args.post_norm();
  shape.qk_norm = args.qk_layernorm();
  shape.qk_norm_across_heads = args.qk_layernorm_across_heads();
  shape.linear_bias = !args.disable_bias_linear();
  shape.qkv_bias = shape.linear_bias || args.add_qkv_bias();
  shape.shared_ffn = args.moe_shared_expert_intermediate_size();
  shape.shared_gate = args.moe_shared_expert_gate();
  shape.expert_bias = args.moe_router_enable_expert_bias();
  if (args.multi_latent_attention()) {
    shape.latent = {args.q_lora_rank(), args.kv_lora_rank(), args.qk_head_dim(), args.v_head_dim()};
    shape.head_dim = args.qk_head_dim() + args.qk_pos_emb_head_dim();
  }
  if (heads % shape.key_value_heads != 0 || shape.head_dim == 0)
    return Inconsistent("the heads do not fit their groups or the width");
  if (shape.has_experts() && shape.expert_ffn == 0) return Inconsistent("experts have no width");
  if (!CountLayers(args, shape))
    return Inconsistent("--moe-layer-freq or --noop-layers does not fit the layers");
  if (!IsWithinLimits(shape))
    return Inconsistent("it has over 2^17 experts, or a matrix of over 2^32 elements");
  return shape;
}

}  // namespace ballast::megatron
