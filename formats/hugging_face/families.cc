#include "formats/hugging_face/families.h"

namespace ballast::hugging_face {
namespace {

constexpr Key kHeadDim = {"head_dim", "kv-channels", Key::kIntegerOrNull};
constexpr Key kUntied = {"tie_word_embeddings", "untie-embeddings-and-output-weights",
                         Key::kNegatedSwitch};
constexpr Key kVocabSize = {"vocab_size", "padded-vocab-size"};
constexpr Key kFfnSize = {"intermediate_size", "ffn-hidden-size"};
constexpr Key kExperts = {"num_experts", "num-experts"};
constexpr Key kMoeFfnSize = {"moe_intermediate_size", "moe-ffn-hidden-size"};
constexpr Key kMoeOnlyFfnSize = {"intermediate_size", "moe-ffn-hidden-size"};
constexpr Key kTopK = {"num_experts_per_tok", "moe-router-topk"};
constexpr Key kNormalizedTopK = {"norm_topk_prob", "moe-router-pre-softmax", Key::kNegatedSwitch};

constexpr std::string_view kSilu = R"({"hidden_act": "silu"})";
constexpr std::string_view kSiluWithoutBias = R"({"hidden_act": "silu", "attention_bias": false})";
constexpr std::string_view kGemmaFixed = R"({"hidden_activation": "gelu_pytorch_tanh",
    "attention_bias": false, "use_bidirectional_attention": false})";

template <typename Item>
void Prepend(std::vector<Item>& items, std::initializer_list<Item> first) {
  items.insert(items.begin(), first);
}

// Adds what every family but GPT-2 shares.
Family WithRopeAndRmsNorm(Family family) {
  Prepend<Setting>(family.flags,
                   {{"normalization", {"RMSNorm"}}, {"position-embedding-type", {"rope"}}});
  Prepend<Key>(family.keys, {{"num_hidden_layers", "num-layers"},
                             {"hidden_size", "hidden-size"},
                             {"num_attention_heads", "num-attention-heads"},
                             {"max_position_embeddings", "max-position-embeddings"},
                             {"rms_norm_eps", "norm-epsilon", Key::kReal},
                             kVocabSize,
                             kUntied});
  Prepend(family.rules, {&kGroupedQueryAttention, &kRope});
  return family;
}

Family LikeLlama(Family family) {
  Prepend<Setting>(family.flags, {{"swiglu"}, {"disable-bias-linear"}});
  return WithRopeAndRmsNorm(std::move(family));
}

Family LikeGemma(Family family) {
  Prepend<Setting>(family.flags,
                   {{"gelu-tanh"}, {"disable-bias-linear"}, {"post-norm"}, {"apply-layernorm-1p"}});
  Prepend<Key>(family.keys, {kHeadDim, kFfnSize});
  Prepend(family.rules, {&kHeadsDivideHiddenSize, &kGemmaScales});
  family.names.attention_output_norm = "post_attention_layernorm";
  family.names.mlp_norm = "pre_feedforward_layernorm";
  family.names.mlp_output_norm = "post_feedforward_layernorm";
  return WithRopeAndRmsNorm(std::move(family));
}

Family LikeDeepSeek(Family family) {
  Prepend<Setting>(family.flags, {{"multi-latent-attention"}, {"qk-layernorm"}});
  Prepend<Key>(family.keys,
               {{"q_lora_rank", "q-lora-rank", Key::kIntegerOrNull},
                {"kv_lora_rank", "kv-lora-rank"},
                {"qk_nope_head_dim", "qk-head-dim"},
                {"qk_rope_head_dim", "qk-pos-emb-head-dim"},
                {"v_head_dim", "v-head-dim"},
                {"n_routed_experts", "num-experts"},
                {"routed_scaling_factor", "moe-router-topk-scaling-factor", Key::kReal},
                kFfnSize,
                kMoeFfnSize,
                kTopK});
  Prepend(family.rules, {&kLatentAttention, &kLeadingDenseLayers, &kCountedSharedExperts});
  family.names.shared_expert = "shared_experts";
  return LikeLlama(std::move(family));
}

Family Gpt2() {
  return {.name = "GPT-2",
          .model_type = "gpt2",
          .model_class = "GPT2LMHeadModel",
          .flags = {{"normalization", {"LayerNorm"}},
                    {"position-embedding-type", {"learned_absolute"}}},
          .keys = {{"n_layer", "num-layers"},
                   {"n_embd", "hidden-size"},
                   {"n_head", "num-attention-heads"},
                   {"n_inner", "ffn-hidden-size", Key::kIntegerOrNull},
                   {"n_positions", "max-position-embeddings"},
                   {"layer_norm_epsilon", "norm-epsilon", Key::kReal},
                   kVocabSize,
                   kUntied},
          .rules = {&kHeadsDivideHiddenSize, &kGeluMlp, &kContextLength},
          .defaults = R"({"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12,
              "n_head": 12, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
              "tie_word_embeddings": true, "eos_token_id": 50256, "resid_pdrop": 0.1,
              "embd_pdrop": 0.1, "attn_pdrop": 0.1})",
          .fixed = R"({"scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false,
              "add_cross_attention": false})",
          .dropout_keys = {{"embd_pdrop", "hidden-dropout", Key::kReal},
                           {"resid_pdrop", "hidden-dropout", Key::kReal},
                           {"attn_pdrop", "attention-dropout", Key::kReal}},
          .aliases = {{"hidden_size", "n_embd"},
                      {"max_position_embeddings", "n_positions"},
                      {"num_attention_heads", "n_head"},
                      {"num_hidden_layers", "n_layer"}},
          .names = {.prefix = "transformer.",
                    .embedding = "wte",
                    .positions = "wpe",
                    .final_norm = "ln_f",
                    .layers = "h",
                    .attention_norm = "ln_1",
                    .query = "attn.c_attn",
                    .key = "attn.c_attn",
                    .value = "attn.c_attn",
                    .attention_output = "attn.c_proj",
                    .mlp_norm = "ln_2",
                    .mlp = {.up = "c_fc", .down = "c_proj"},
                    .is_transposed = true}};
}

Family Llama() {
  return LikeLlama({.name = "Llama",
                    .model_type = "llama",
                    .model_class = "LlamaForCausalLM",
                    .keys = {kHeadDim, kFfnSize},
                    .rules = {&kHeadsDivideHiddenSize, &kLlamaBiases},
                    .defaults = R"({"vocab_size": 32000, "hidden_size": 4096,
          "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
          "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
          "eos_token_id": 2})",
                    .fixed = kSilu});
}

Family Mistral() {
  return LikeLlama({.name = "Mistral",
                    .model_type = "mistral",
                    .model_class = "MistralForCausalLM",
                    .keys = {kHeadDim, kFfnSize},
                    .rules = {&kMistralWindows},
                    .defaults = R"({"vocab_size": 32000, "hidden_size": 4096,
          "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
          "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
          "rope_theta": 1e4, "sliding_window": 4096, "eos_token_id": 2})",
                    .fixed = kSilu});
}

Family Ministral() {
  Family family = Mistral();
  family.name = "Ministral";
  family.model_type = "ministral";
  family.model_class = "MinistralForCausalLM";
  return family;
}

Family Qwen2() {
  return LikeLlama({.name = "Qwen2",
                    .model_type = "qwen2",
                    .model_class = "Qwen2ForCausalLM",
                    .flags = {{"add-qkv-bias"}},
                    .keys = {kHeadDim, kFfnSize},
                    .rules = {&kQwenWindows},
                    .defaults = R"({"vocab_size": 151936, "hidden_size": 4096,
          "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
          "num_key_value_heads": 32, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
          "rope_theta": 1e4, "sliding_window": 4096, "max_window_layers": 28})",
                    .fixed = kSilu});
}

Family Qwen3() {
  return LikeLlama({.name = "Qwen3",
                    .model_type = "qwen3",
                    .model_class = "Qwen3ForCausalLM",
                    .flags = {{"qk-layernorm"}},
                    .keys = {kHeadDim, kFfnSize},
                    .rules = {&kQwenWindows},
                    .defaults = R"({"vocab_size": 151936, "hidden_size": 4096,
          "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
          "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
          "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
          "max_window_layers": 28})",
                    .fixed = kSiluWithoutBias});
}

Family Mixtral() {
  return LikeLlama(
      {.name = "Mixtral",
       .model_type = "mixtral",
       .model_class = "MixtralForCausalLM",
       .keys = {kHeadDim, {"num_local_experts", "num-experts"}, kMoeOnlyFfnSize, kTopK},
       .rules = {&kSlidingWindow},
       .defaults = R"({"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
          "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
          "num_experts_per_tok": 2, "num_local_experts": 8, "eos_token_id": 2})",
       .fixed = kSilu,
       .aliases = {{"num_experts", "num_local_experts"}},
       .names = {.moe_block = "block_sparse_moe", .expert = {"w1", "w3", "w2"}}});
}

Family Qwen2Moe() {
  return LikeLlama(
      {.name = "Qwen2-MoE",
       .model_type = "qwen2_moe",
       .model_class = "Qwen2MoeForCausalLM",
       .keys = {kHeadDim, kFfnSize, kExperts, kMoeFfnSize, kTopK, kNormalizedTopK,
                Key{"qkv_bias", "add-qkv-bias", Key::kSwitch}},
       .rules = {&kNoWindow, &kListedDenseLayers, &kGatedSharedExpert, &kQkvBias},
       .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632,
          "num_hidden_layers": 24, "num_attention_heads": 16, "num_key_value_heads": 16,
          "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
          "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 1408,
          "shared_expert_intermediate_size": 5632, "num_experts_per_tok": 4, "num_experts": 60,
          "qkv_bias": true})",
       .fixed = kSilu,
       .names = {.shared_expert = "shared_expert", .shared_expert_gate = "shared_expert_gate"}});
}

Family Qwen3Moe() {
  return LikeLlama(
      {.name = "Qwen3-MoE",
       .model_type = "qwen3_moe",
       .model_class = "Qwen3MoeForCausalLM",
       .flags = {{"qk-layernorm"}},
       .keys = {kHeadDim, kFfnSize, kExperts, kMoeFfnSize, kTopK, kNormalizedTopK},
       .rules = {&kNoWindow, &kListedDenseLayers},
       .defaults = R"({"vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144,
          "num_hidden_layers": 24, "num_attention_heads": 32, "num_key_value_heads": 4,
          "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
          "sliding_window": 4096, "decoder_sparse_step": 1, "moe_intermediate_size": 768,
          "num_experts_per_tok": 8, "num_experts": 128})",
       .fixed = kSiluWithoutBias,
       .aliases = {{"num_local_experts", "num_experts"}}});
}

Family Olmoe() {
  return LikeLlama({.name = "OLMoE",
                    .model_type = "olmoe",
                    .model_class = "OlmoeForCausalLM",
                    .flags = {{"qk-layernorm"}, {"qk-layernorm-across-heads"}},
                    .keys = {kExperts, kMoeOnlyFfnSize, kTopK, kNormalizedTopK},
                    .rules = {&kHeadsDivideHiddenSize},
                    .defaults = R"({"vocab_size": 50304, "hidden_size": 2048,
          "intermediate_size": 2048, "num_hidden_layers": 16, "num_attention_heads": 16,
          "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "rope_theta": 1e4,
          "num_experts_per_tok": 8, "num_experts": 64, "eos_token_id": 50279})",
                    .fixed = R"({"hidden_act": "silu", "attention_bias": false, "clip_qkv": null})",
                    .aliases = {{"num_local_experts", "num_experts"}}});
}

Family DeepSeekV2() {
  return LikeDeepSeek({.name = "DeepSeek-V2",
                       .model_type = "deepseek_v2",
                       .model_class = "DeepseekV2ForCausalLM",
                       .flags = {{"moe-router-pre-softmax"}},
                       .rules = {&kHeadsDivideHiddenSize, &kGreedyRouter},
                       .defaults = R"({"vocab_size": 32000, "hidden_size": 4096,
          "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
          "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
          "first_k_dense_replace": 0, "kv_lora_rank": 512, "q_lora_rank": 1536,
          "n_routed_experts": 64, "n_shared_experts": 2, "qk_nope_head_dim": 128,
          "qk_rope_head_dim": 64, "v_head_dim": 128, "routed_scaling_factor": 1.0,
          "topk_method": "greedy", "moe_intermediate_size": 1407, "eos_token_id": 2})",
                       .fixed = R"({"hidden_act": "silu", "attention_bias": false,
          "mlp_bias": false, "norm_topk_prob": false, "scoring_func": "softmax",
          "moe_layer_freq": 1})"});
}

Family DeepSeekV3() {
  return LikeDeepSeek(
      {.name = "DeepSeek-V3",
       .model_type = "deepseek_v3",
       .model_class = "DeepseekV3ForCausalLM",
       .flags = {{"moe-router-score-function", {"sigmoid"}}, {"moe-router-enable-expert-bias"}},
       .rules = {&kExpertBiasRouter, &kPredictionLayers},
       .defaults = R"({"vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
          "moe_intermediate_size": 2048, "num_hidden_layers": 61, "num_attention_heads": 128,
          "num_key_value_heads": 128, "n_shared_experts": 1, "n_routed_experts": 256,
          "routed_scaling_factor": 2.5, "kv_lora_rank": 512, "q_lora_rank": 1536,
          "qk_rope_head_dim": 64, "v_head_dim": 128, "qk_nope_head_dim": 128, "n_group": 8,
          "topk_group": 4, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
          "norm_topk_prob": true, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6,
          "rope_theta": 1e4, "eos_token_id": 1})",
       .fixed = R"({"hidden_act": "silu", "attention_bias": false, "rope_interleave": true,
          "scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1})",
       .aliases = {{"num_local_experts", "n_routed_experts"}}});
}

Family Gemma2() {
  return LikeGemma({.name = "Gemma 2",
                    .model_type = "gemma2",
                    .model_class = "Gemma2ForCausalLM",
                    .rules = {&kAlternateWindows, &kScoreCap},
                    .defaults = R"({"vocab_size": 256000, "hidden_size": 2304,
          "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
          "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
          "rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": true,
          "query_pre_attn_scalar": 256, "sliding_window": 4096, "final_logit_softcapping": 30.0,
          "attn_logit_softcapping": 50.0, "eos_token_id": 1})",
                    .fixed = kGemmaFixed});
}

// transformers ignores this family's attn_logit_softcapping.
Family Gemma3() {
  Family family = LikeGemma({.name = "Gemma 3",
                             .model_type = "gemma3_text",
                             .model_class = "Gemma3ForCausalLM",
                             .flags = {{"qk-layernorm"}},
                             .rules = {&kGemma3Windows},
                             .defaults = R"({"vocab_size": 262208, "hidden_size": 2304,
          "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
          "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
          "rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
          "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
          "sliding_window_pattern": 6, "eos_token_id": 1})",
                             .fixed = kGemmaFixed});
  Prepend(family.rules, {&kWindowRope});
  return family;
}

Family Glm4Moe() {
  Family family = LikeLlama(
      {.name = "GLM-4.5",
       .model_type = "glm4_moe",
       .model_class = "Glm4MoeForCausalLM",
       .flags = {{"moe-router-score-function", {"sigmoid"}}, {"moe-router-enable-expert-bias"}},
       .keys = {kHeadDim,
                kFfnSize,
                kMoeFfnSize,
                kTopK,
                {"n_routed_experts", "num-experts"},
                {"routed_scaling_factor", "moe-router-topk-scaling-factor", Key::kReal},
                {"attention_bias", "add-qkv-bias", Key::kSwitch},
                {"use_qk_norm", "qk-layernorm", Key::kSwitch}},
       .rules = {&kLeadingDenseLayers, &kCountedSharedExperts, &kExpertBiasRouter,
                 &kPredictionLayers},
       .defaults = R"({"vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944,
          "num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8,
          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e4,
          "partial_rotary_factor": 0.5, "moe_intermediate_size": 1408, "num_experts_per_tok": 8,
          "n_shared_experts": 1, "n_routed_experts": 128, "routed_scaling_factor": 1.0,
          "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "norm_topk_prob": true})",
       .fixed = kSilu,
       .aliases = {{"num_local_experts", "n_routed_experts"}},
       .names = {.shared_expert = "shared_experts"}});
  Prepend(family.rules, {&kPartialRope});
  return family;
}

// transformers has the activation's constants in its code, whatever swiglu_limit says.
Family GptOss() {
  Family family = WithRopeAndRmsNorm(
      {.name = "GPT-OSS",
       .model_type = "gpt_oss",
       .model_class = "GptOssForCausalLM",
       .flags = {{"quick-geglu"},
                 {"glu-linear-offset", {"1"}},
                 {"activation-func-clamp-value", {"7"}},
                 {"softmax-type", {"learnable"}}},
       .keys = {kHeadDim, {"num_local_experts", "num-experts"}, kMoeOnlyFfnSize, kTopK},
       .rules = {&kAlternateWindows},
       .defaults = R"({"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880,
          "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
          "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
          "rope_theta": 150000.0, "sliding_window": 128, "num_local_experts": 128,
          "num_experts_per_tok": 4, "rope_parameters": {"rope_type": "yarn", "factor": 32.0,
          "truncate": false, "original_max_position_embeddings": 4096}})",
       .fixed = R"({"attention_bias": true, "swiglu_limit": 7.0})",
       .aliases = {{"num_experts", "num_local_experts"}},
       .names = {.router = "router", .packs_experts = true}});
  family.rules.push_back(&kNamedPlainRope);
  return family;
}

}  // namespace

std::span<const Family> Families() {
  static const std::vector<Family> families = {
      Gpt2(),  Llama(),      Mistral(),    Qwen2(),  Qwen3(),  Mixtral(), Qwen2Moe(), Qwen3Moe(),
      Olmoe(), DeepSeekV2(), DeepSeekV3(), Gemma2(), Gemma3(), Glm4Moe(), GptOss(),   Ministral()};
  return families;
}

}  // namespace ballast::hugging_face
