#include "formats/hugging_face/rules.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ballast::hugging_face {
namespace {

// transformers uses this epsilon in the norms of MLA's latents, whatever rms_norm_eps is.
constexpr double kLatentEpsilon = 1e-6;

constexpr Key kLogitCapKey = {"final_logit_softcapping", "output-logit-softcapping", Key::kReal};
constexpr Key kScoreCapKey = {"attn_logit_softcapping", "attn-logit-softcapping", Key::kReal};

void ReadKey(const Key& key, Config& config, v1::Args& args) {
  const Flag flag = JobFlag(key.flag);
  if (key.kind == Key::kSwitch || key.kind == Key::kNegatedSwitch) {
    if (config.Switch(key.name) == (key.kind == Key::kSwitch)) flag.Set({}, args).IgnoreError();
    return;
  }
  if (key.kind == Key::kIntegerOrNull && !config.Has(key.name)) return;
  if (key.kind == Key::kReal) {
    config.Number(key.name);
  } else {
    config.Integer(key.name);
  }
  if (!config.status().ok()) return;
  absl::Status taken = flag.Set({config.Shown(key.name)}, args);
  taken.Update(flag.Check(args));
  if (!taken.ok()) config.Refuse(key.name, absl::StrCat("and ", taken.message()));
}

void ReadGeluMlp(Config& config, Architecture& model) {
  v1::Args& args = model.flags;
  if (!args.has_ffn_hidden_size()) args.set_ffn_hidden_size(4 * args.hidden_size());
  const std::string name = config.Text("activation_function");
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    args.set_openai_gelu(true);
  } else if (name != "gelu") {
    config.Refuse("activation_function", "which Ballast lacks. Use a model with gelu or gelu_new.");
  }
}

void WriteGeluMlp(const Architecture& model, Config& config) {
  config.Set("activation_function", model.flags.openai_gelu() ? "gelu_new" : "gelu");
}

void CheckHeadsDivideHiddenSize(Config& config, Architecture& model) {
  if (model.flags.hidden_size() % model.flags.num_attention_heads() == 0) return;
  config.Refuse("model_type",
                "whose width must be a multiple of its heads. Correct one of the two.");
}

void ReadGroupedQueryAttention(Config& config, Architecture& model) {
  if (!config.Has("num_key_value_heads")) return;
  model.flags.set_group_query_attention(true);
  ReadKey({"num_key_value_heads", "num-query-groups"}, config, model.flags);
}

void WriteGroupedQueryAttention(const Architecture& model, Config& config) {
  config.Set("num_key_value_heads", model.key_value_heads());
}

void ReadLlamaBiases(Config& config, Architecture& model) {
  const bool biased = config.Switch("attention_bias");
  if (biased) model.flags.clear_disable_bias_linear();
  if (config.Switch("mlp_bias") == biased) return;
  config.Refuse(biased ? "attention_bias" : "mlp_bias",
                "and Ballast has attention_bias and mlp_bias only together. Use another model.");
}

void WriteLlamaBiases(const Architecture& model, Config& config) {
  config.Set("attention_bias", !model.flags.disable_bias_linear());
  config.Set("mlp_bias", !model.flags.disable_bias_linear());
}

// These two write what a family's published models have, on which vLLM and llama.cpp rely.
void WriteContextLength(const Architecture& model, Config& config) {
  config.Set("n_ctx", model.flags.max_position_embeddings());
}

void WriteQkvBias(const Architecture& /*model*/, Config& config) { config.Set("qkv_bias", true); }

void ReadPredictionLayers(Config& config, Architecture& model) {
  ReadKey({"num_nextn_predict_layers", "mtp-num-layers", Key::kIntegerOrNull}, config, model.flags);
}

void WritePredictionLayers(const Architecture& model, Config& config) {
  config.Set("num_nextn_predict_layers", model.flags.mtp_num_layers());
}

// A cap of null is none.
void ReadCap(const Key& key, Config& config, Architecture& model) {
  if (config.Has(key.name)) ReadKey(key, config, model.flags);
}

void WriteCap(const Key& key, const Architecture& model, Config& config) {
  config.Set(key.name, nullptr);
  WriteKeys({&key, 1}, model.flags, config);
}

void ReadScoreCap(Config& config, Architecture& model) { ReadCap(kScoreCapKey, config, model); }

void WriteScoreCap(const Architecture& model, Config& config) {
  WriteCap(kScoreCapKey, model, config);
}

void ReadGemmaScales(Config& config, Architecture& model) {
  model.flags.set_scale_emb(std::sqrt(model.flags.hidden_size()));
  ReadKey({"query_pre_attn_scalar", "query-pre-attn-scalar", Key::kReal}, config, model.flags);
  ReadCap(kLogitCapKey, config, model);
}

void WriteGemmaScales(const Architecture& model, Config& config) {
  const v1::Args& args = model.flags;
  config.Set("query_pre_attn_scalar", args.has_query_pre_attn_scalar()
                                          ? static_cast<int64_t>(args.query_pre_attn_scalar())
                                          : args.kv_channels());
  WriteCap(kLogitCapKey, model, config);
}

void CheckLatentAttention(Config& config, Architecture& model) {
  if (model.key_value_heads() != model.flags.num_attention_heads()) {
    config.Refuse("num_key_value_heads",
                  "and latent attention has no groups. Make it num_attention_heads.");
  }
  if (model.flags.norm_epsilon() != kLatentEpsilon) {
    config.Refuse("rms_norm_eps",
                  "but transformers keeps 1e-06 for the latents, and Ballast has one epsilon for "
                  "all norms. Make it 1e-06, which changes the model slightly.");
  }
}

void WriteLatentAttention(const Architecture& model, Config& config) {
  config.Set("rms_norm_eps", kLatentEpsilon);
  config.Set("num_key_value_heads", model.flags.num_attention_heads());
  if (!model.flags.has_q_lora_rank()) config.Set("q_lora_rank", nullptr);
}

}  // namespace

void ReadKeys(std::span<const Key> keys, Config& config, v1::Args& args) {
  for (const Key& key : keys) ReadKey(key, config, args);
}

void WriteKeys(std::span<const Key> keys, const v1::Args& args, Config& config) {
  for (const Key& key : keys) {
    const Flag flag = JobFlag(key.flag);
    const std::string text = flag.Text(args);
    if (flag.is_switch()) {
      config.Set(key.name, (text == "true") == (key.kind == Key::kSwitch));
    } else if (double number = 0; (flag.IsPresent(args) || flag.options().derived().empty()) &&
                                  absl::SimpleAtod(text, &number)) {
      // transformers takes no integer for a real number.
      config.Set(key.name, key.kind == Key::kReal ? Config::Value(number)
                                                  : Config::Value(static_cast<int64_t>(number)));
    }
  }
}

const Rule kGeluMlp = {ReadGeluMlp, WriteGeluMlp};
const Rule kHeadsDivideHiddenSize = {CheckHeadsDivideHiddenSize};
const Rule kGroupedQueryAttention = {ReadGroupedQueryAttention, WriteGroupedQueryAttention};
const Rule kLlamaBiases = {ReadLlamaBiases, WriteLlamaBiases};
const Rule kContextLength = {nullptr, WriteContextLength};
const Rule kQkvBias = {nullptr, WriteQkvBias};
const Rule kPredictionLayers = {ReadPredictionLayers, WritePredictionLayers};
const Rule kGemmaScales = {ReadGemmaScales, WriteGemmaScales};
const Rule kScoreCap = {ReadScoreCap, WriteScoreCap};
const Rule kLatentAttention = {CheckLatentAttention, WriteLatentAttention};

}  // namespace ballast::hugging_face
