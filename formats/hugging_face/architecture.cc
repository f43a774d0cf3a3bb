#include "formats/hugging_face/architecture.h"

#include <initializer_list>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "plan/model_flags.h"

namespace ballast::hugging_face {
namespace {

void Clear(v1::Args& args, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) JobFlag(name).Clear(args);
}

void NormalizePositions(v1::Args& args) {
  if (args.use_rotary_position_embeddings()) args.set_position_embedding_type("rope");
  args.clear_use_rotary_position_embeddings();
  if (args.position_embedding_type() != "rope") {
    Clear(args, {"rotary-base", "rotary-percent", "rotary-interleaved", "rope-scaling-type"});
  }
  const bool is_llama3 = args.rope_scaling_type() == "llama3";
  if (!is_llama3) Clear(args, {"low-freq-factor", "high-freq-factor"});
  if (args.rope_scaling_type() != "yarn") {
    Clear(args, {"beta-fast", "beta-slow", "rope-scaling-mscale", "rope-scaling-mscale-all-dim",
                 "no-yarn-correction-range-round-to-int"});
  }
  if (!args.has_rope_scaling_type()) {
    Clear(args, {"rope-scaling-factor", "original-max-position-embeddings"});
  } else if (args.rope_scaling_type() == "linear") {
    args.clear_original_max_position_embeddings();
  } else if (!args.has_original_max_position_embeddings()) {
    args.set_original_max_position_embeddings(is_llama3 ? 8192 : 4096);
  }
}

void NormalizeAttention(v1::Args& args) {
  if (args.multi_latent_attention()) {
    Clear(args, {"group-query-attention", "kv-channels", "rotary-interleaved",
                 "qk-layernorm-across-heads"});
  } else {
    Clear(args,
          {"q-lora-rank", "kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim", "v-head-dim"});
    if (!args.has_kv_channels()) {
      args.set_kv_channels(args.hidden_size() / args.num_attention_heads());
    }
  }
  if (!args.group_query_attention() || args.num_query_groups() == args.num_attention_heads()) {
    Clear(args, {"group-query-attention", "num-query-groups"});
  }
  if (args.query_pre_attn_scalar() == args.kv_channels()) args.clear_query_pre_attn_scalar();
  if (args.q_lora_rank() == 0) args.clear_q_lora_rank();
  if (!args.qk_layernorm()) args.clear_qk_layernorm_across_heads();
  if (!args.disable_bias_linear()) args.clear_add_qkv_bias();
}

void NormalizeScales(v1::Args& args) {
  if (args.embedding_multiplier_scale() == 0) args.clear_embedding_multiplier_scale();
  if (args.scale_emb() == 1) args.clear_scale_emb();
  if (args.dim_model_base() == args.hidden_size()) args.clear_dim_model_base();
  if (args.output_multiplier_scale() == 1) args.clear_output_multiplier_scale();
}

// No sample is longer than `max-position-embeddings`, so such a window hides nothing.
void NormalizeWindows(Architecture& model) {
  v1::Args& args = model.flags;
  const bool has_own_rope =
      args.has_window_rotary_base() &&
      (args.window_rotary_base() != args.rotary_base() || args.has_rope_scaling_type());
  if (!has_own_rope && model.window >= args.max_position_embeddings() &&
      !model.windowed_layers.empty()) {
    model.idle_window = model.window;
    model.idle_window_layers = std::exchange(model.windowed_layers, {});
  }
  if (model.windowed_layers.empty()) model.window = 0;
  if (!has_own_rope || model.window == 0) args.clear_window_rotary_base();
}

void AddWindowFlags(int window, const std::set<int>& layers, v1::Args& args) {
  if (window == 0) return;
  args.set_window_size(absl::StrCat(window - 1, ",0"));
  if (std::ssize(layers) == args.num_layers()) return;
  std::vector<int> pattern(args.num_layers());
  for (const int layer : layers) pattern[layer] = 1;
  args.set_window_attn_skip_freq(absl::StrCat("[", absl::StrJoin(pattern, ","), "]"));
}

void NormalizeExperts(Architecture& model) {
  v1::Args& args = model.flags;
  if (!args.has_num_experts() || std::ssize(model.dense_layers) == args.num_layers()) {
    model.dense_layers.clear();
    Clear(args,
          {"num-experts", "moe-ffn-hidden-size", "moe-router-topk", "moe-router-pre-softmax",
           "moe-router-score-function", "moe-router-enable-expert-bias", "moe-router-group-topk",
           "moe-router-topk-scaling-factor", "moe-shared-expert-intermediate-size", "fix-router"});
  }
  if (args.moe_router_score_function() == "sigmoid") args.clear_moe_router_pre_softmax();
  if (!args.has_moe_shared_expert_intermediate_size()) args.clear_moe_shared_expert_gate();
  if (!args.has_moe_router_group_topk() ||
      args.moe_router_group_topk() == args.moe_router_num_groups()) {
    Clear(args,
          {"moe-router-num-groups", "moe-router-group-topk", "moe-router-group-score-experts"});
  } else if (!args.has_moe_router_group_score_experts()) {
    args.set_moe_router_group_score_experts(args.moe_router_topk() / args.moe_router_group_topk());
  }
}

std::string Typed(const Flag& flag, const v1::Args& args) {
  return absl::StrCat("--", flag.name(), flag.is_switch() ? "" : " " + flag.Text(args));
}

}  // namespace

Flag JobFlag(std::string_view name) { return FindFlag(v1::Args::descriptor(), name).value(); }

void Normalize(Architecture& model) {
  NormalizePositions(model.flags);
  NormalizeAttention(model.flags);
  NormalizeScales(model.flags);
  NormalizeWindows(model);
  if (!plan::HasGatedMlp(model.flags))
    Clear(model.flags, {"activation-func-clamp-value", "glu-linear-offset"});
  NormalizeExperts(model);
}

Architecture ArchitectureOf(v1::Args model_flags, const layout::ModelShape& shape) {
  model_flags = plan::SuppliedFlags(std::move(model_flags), /*job_names_tokenizer=*/true);
  Clear(model_flags, {"noop-layers", "moe-layer-freq", "first-k-dense-replace", "window-size",
                      "window-attn-skip-freq"});
  model_flags.set_num_layers(shape.main_layers());
  model_flags.set_padded_vocab_size(static_cast<int32_t>(shape.vocabulary));
  Architecture model{std::move(model_flags), shape.dense_layers, static_cast<int>(shape.window),
                     shape.windowed_layers};
  for (std::set<int>* layers : {&model.dense_layers, &model.windowed_layers})
    layers->erase(layers->lower_bound(shape.main_layers()), layers->end());
  Normalize(model);
  return model;
}

v1::Args JobFlagsOf(const Architecture& model) {
  v1::Args args = model.flags;
  AddWindowFlags(model.window, model.windowed_layers, args);
  AddWindowFlags(model.idle_window, model.idle_window_layers, args);
  if (model.dense_layers.empty()) return args;
  const int dense = static_cast<int>(model.dense_layers.size());
  if (*model.dense_layers.rbegin() == dense - 1) {
    args.set_first_k_dense_replace(dense);
    return args;
  }
  std::vector<int> pattern(args.num_layers(), 1);
  for (const int layer : model.dense_layers) pattern[layer] = 0;
  args.set_moe_layer_freq(absl::StrCat("[", absl::StrJoin(pattern, ","), "]"));
  return args;
}

std::vector<std::string> Differences(const Architecture& wanted, const Architecture& offered) {
  const bool has_dense_mlp = !wanted.flags.has_num_experts() || !wanted.dense_layers.empty();
  const v1::Args unset;
  std::vector<std::string> differences;
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) {
    if (flag.Text(wanted.flags) == flag.Text(offered.flags)) continue;
    if (flag.name() == "ffn-hidden-size" && !has_dense_mlp) continue;
    differences.push_back(flag.Text(wanted.flags) == flag.Text(unset)
                              ? "needs " + Typed(flag, offered.flags)
                              : "has no " + Typed(flag, wanted.flags));
  }
  if (wanted.dense_layers != offered.dense_layers) {
    differences.emplace_back(
        "has no such dense layers (--moe-layer-freq, --first-k-dense-replace)");
  }
  if (wanted.window != offered.window || wanted.windowed_layers != offered.windowed_layers)
    differences.emplace_back("has no such windows (--window-size, --window-attn-skip-freq)");
  return differences;
}

}  // namespace ballast::hugging_face
