#include "formats/megatron/unsupported_args.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "ballast/v1/job.pb.h"
#include "common/flags.h"

namespace ballast::megatron {
namespace {

// An argument is in use if its value is true to Python, and is not the one after its "=". These
// are the names in the saved namespace, which differ from some flags'.
constexpr std::string_view kModelArgs = R"(
  add_dense_bias add_output_layer_bias apply_residual_connection_post_layernorm compress_ratios
  decoder_num_layers dynamic_factor=1 embed_layernorm enable_dsa_indexer enable_mhc
  enable_mla_scale_kv_lora enable_mla_scale_q_lora experimental_attention_variant
  full_attention_interval heterogeneous_layers_config_encoded_json heterogeneous_layers_config_path
  hybrid_attention_ratio hybrid_layer_pattern hybrid_mlp_ratio hybrid_override_pattern
  is_hybrid_model kv_compress moe_apply_probs_on_input moe_expert_rank_capacity_factor
  moe_latent_size moe_mlp_glu_interleave_size moe_model_type=megatron_moe moe_router_force_biased
  moe_router_force_load_balancing moe_shared_expert_glu_interleave_size mrope_section
  mtp_hybrid_override_pattern mtp_use_repeated_layer mup_embedding_mult=1 mup_output_mult=1
  n_hash_layers no_post_layer_norm no_rope_freq num_zero_experts qk_l2_norm qlora
  retro_add_retriever scale_depth shared_expert_gate_output_dimension=1 sliding_window_size
  softmax_scale use_mup
)";

constexpr std::string_view kTrainingArgs = R"(
  apply_wd_to_qk_layernorm dataloader_inter_document_masking decoupled_lr fim_data fp16 fp4 fp8
  fp32_residual_connection freeze_all_layers moe_comm_aux_loss_coeff
  moe_device_level_aux_loss_coeff moe_input_jitter_eps mtp_detach_heads no_weight_decay_cond_type
  qk_clip weight_decay_incr_style=constant
)";

std::vector<std::string> InUse(std::string_view table, const SavedArgs& saved) {
  std::vector<std::string> found;
  for (const std::string_view entry :
       absl::StrSplit(table, absl::ByAnyChar(" \n"), absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(entry, '=');
    const auto& [name, inert] = sides;
    if (!saved.IsOn(name) || (!inert.empty() && saved.Text(name) == inert)) continue;
    if (!FindFlag(v1::Args::descriptor(), name)) found.push_back(saved.Shown(name));
  }
  return found;
}

// These specs build the layer that the other arguments describe.
bool IsPlainSpec(const std::string& spec) {
  constexpr std::array kPlainSpecs = {"bailing_spec", "deepseek_spec", "gemma2_spec",
                                      "qwen2_moe_spec", "qwen3_spec"};
  return spec == "local" || std::ranges::any_of(kPlainSpecs, [&spec](const char* name) {
           return spec.ends_with(absl::StrCat(".tasks.models.spec.", name, " layer_spec"));
         });
}

}  // namespace

std::vector<std::string> UnsupportedModelArgs(const SavedArgs& saved) {
  std::vector<std::string> found = InUse(kModelArgs, saved);
  const auto add_if = [&](bool in_use, std::string_view name) {
    if (in_use) found.push_back(saved.Shown(name));
  };
  for (const char* name : {"use_legacy_models", "lora_target_modules"})
    add_if(saved.IsOn(name), name);
  add_if(saved.IsOn("spec") && !IsPlainSpec(saved.Text("spec")), "spec");
  return found;
}

std::vector<std::string> UnsupportedTrainingArgs(const SavedArgs& saved) {
  return InUse(kTrainingArgs, saved);
}

}  // namespace ballast::megatron
