// transformers 4 has the keys rope_theta and rope_scaling, and 5 has both in rope_parameters.
// Version 5 also reads the older keys, so an export writes those.
#include <array>
#include <cmath>

#include "formats/hugging_face/rules.h"

namespace ballast::hugging_face {
namespace {

constexpr std::array<Key, 1> kRopeBase = {{{"rope_theta", "rotary-base", Key::kReal}}};
constexpr std::array<Key, 2> kRopeScaling = {{
    {"rope_scaling.factor", "rope-scaling-factor", Key::kReal},
    {"rope_scaling.original_max_position_embeddings", "original-max-position-embeddings"},
}};
constexpr std::array<Key, 2> kLlama3 = {{
    {"rope_scaling.low_freq_factor", "low-freq-factor", Key::kReal},
    {"rope_scaling.high_freq_factor", "high-freq-factor", Key::kReal},
}};
constexpr std::array<Key, 4> kYarn = {{
    {"rope_scaling.beta_fast", "beta-fast", Key::kReal},
    {"rope_scaling.beta_slow", "beta-slow", Key::kReal},
    {"rope_scaling.mscale", "rope-scaling-mscale", Key::kReal},
    {"rope_scaling.mscale_all_dim", "rope-scaling-mscale-all-dim", Key::kReal},
}};
constexpr std::string_view kAttentionFactor = "rope_scaling.attention_factor";
constexpr std::string_view kTruncate = "rope_scaling.truncate";
constexpr Key kPartialKey = {"partial_rotary_factor", "rotary-percent", Key::kReal};
constexpr Key kLocalBase = {"rope_local_base_freq", "window-rotary-base", Key::kReal};

double YarnSlope(const v1::Args& args) { return 0.1 * std::log(args.rope_scaling_factor()); }

// The factor by which YaRN multiplies RoPE's sines and cosines.
double AttentionFactor(const v1::Args& args) {
  return (1 + YarnSlope(args) * args.rope_scaling_mscale()) /
         (1 + YarnSlope(args) * args.rope_scaling_mscale_all_dim());
}

void ReadYarn(Config& config, v1::Args& args) {
  if (config.Has(kTruncate) && !config.Switch(kTruncate))
    args.set_no_yarn_correction_range_round_to_int(true);
  for (const Key& key : kYarn) {
    if (config.Has(key.name)) ReadKeys({&key, 1}, config, args);
  }
  // transformers uses mscale and mscale_all_dim only if both are set.
  const bool has_both = args.has_rope_scaling_mscale() && args.rope_scaling_mscale() != 0 &&
                        args.rope_scaling_mscale_all_dim() != 0;
  double factor = has_both ? AttentionFactor(args) : 1 + YarnSlope(args);
  if (config.Has(kAttentionFactor)) factor = config.Number(kAttentionFactor);
  if (!config.status().ok() || std::abs(factor - AttentionFactor(args)) < 1e-12) return;
  const double scaled = factor * (1 + YarnSlope(args) * args.rope_scaling_mscale_all_dim());
  args.set_rope_scaling_mscale(YarnSlope(args) > 0 ? (scaled - 1) / YarnSlope(args) : -1);
  if (!JobFlag("rope-scaling-mscale").Check(args).ok()) {
    config.Refuse(kAttentionFactor,
                  "a factor that no --rope-scaling-mscale gives. Use another model.");
  }
}

void ReadRopeScaling(Config& config, v1::Args& args) {
  const std::string_view original = kRopeScaling[1].name;
  if (config.Has("original_max_position_embeddings")) {
    config.Set(original, config.Integer("original_max_position_embeddings"));
  } else if (!config.Has(original)) {
    config.Set(original, args.max_position_embeddings());
  }
  ReadKeys(kRopeScaling, config, args);
}

void ReadRope(Config& config, Architecture& model) {
  v1::Args& args = model.flags;
  if (!config.Has("rope_scaling")) config.Rename("rope_parameters", "rope_scaling");
  if (config.Has("rope_scaling") && config.Shown("rope_scaling").rfind('{') != 0) {
    config.Refuse("rope_scaling", "which is not one object for all layers. Use another model.");
  }
  config.Require(R"({"partial_rotary_factor": 1, "rope_scaling.partial_rotary_factor": 1})");
  if (config.Has("rope_scaling.rope_theta")) {
    config.Set("rope_theta", config.Number("rope_scaling.rope_theta"));
  }
  ReadKeys(kRopeBase, config, args);

  const char* key =
      config.Has("rope_scaling.rope_type") ? "rope_scaling.rope_type" : "rope_scaling.type";
  const std::string type = config.Has(key) ? config.Text(key) : "default";
  if (type == "default") return;
  if (type != "llama3" && type != "yarn" && type != "linear") {
    config.Refuse(key, "which Ballast lacks. Use a model with llama3, yarn, linear or no scaling.");
    return;
  }
  args.set_rope_scaling_type(type);
  if (type == "linear") return ReadKeys(std::span(kRopeScaling).first(1), config, args);
  ReadRopeScaling(config, args);
  if (type == "llama3") {
    ReadKeys(kLlama3, config, args);
  } else {
    ReadYarn(config, args);
  }
}

void WriteRope(const Architecture& model, Config& config) {
  const v1::Args& args = model.flags;
  WriteKeys(kRopeBase, args, config);
  if (!args.has_rope_scaling_type()) return;
  config.Set("rope_scaling.rope_type", args.rope_scaling_type());
  WriteKeys(kRopeScaling, args, config);
  if (args.rope_scaling_type() == "linear") return;
  if (args.rope_scaling_type() == "llama3") {
    WriteKeys(kLlama3, args, config);
    return;
  }
  if (args.no_yarn_correction_range_round_to_int()) config.Set(kTruncate, false);
  const bool is_plain = args.rope_scaling_mscale() == 1 && args.rope_scaling_mscale_all_dim() == 0;
  WriteKeys(std::span(kYarn).first(is_plain ? 2 : 4), args, config);
  if (!is_plain && args.rope_scaling_mscale() * args.rope_scaling_mscale_all_dim() == 0) {
    config.Set(kAttentionFactor, AttentionFactor(args));
  }
}

// It takes the keys away, since `ReadRope` refuses them.
void ReadPartialRope(Config& config, Architecture& model) {
  for (const char* nested :
       {"rope_parameters.partial_rotary_factor", "rope_scaling.partial_rotary_factor"})
    config.Rename(nested, kPartialKey.name);
  ReadKeys({&kPartialKey, 1}, config, model.flags);
  config.Erase(kPartialKey.name);
}

void WritePartialRope(const Architecture& model, Config& config) {
  WriteKeys({&kPartialKey, 1}, model.flags, config);
}

// transformers 5 has an object for each type of layer. This leaves `ReadRope` the full layers'.
void ReadWindowRope(Config& config, Architecture& model) {
  config.Require(R"({"rope_parameters.sliding_attention.rope_type": "default"})");
  config.Rename("rope_parameters.sliding_attention.rope_theta", kLocalBase.name);
  if (!config.Has("rope_scaling")) config.Rename("rope_parameters.full_attention", "rope_scaling");
  config.Erase("rope_parameters");
  ReadKeys({&kLocalBase, 1}, config, model.flags);
}

void WriteWindowRope(const Architecture& model, Config& config) {
  const v1::Args& args = model.flags;
  config.Set(kLocalBase.name,
             args.has_window_rotary_base() ? args.window_rotary_base() : args.rotary_base());
}

// For a family whose default is YaRN.
void WriteNamedPlainRope(const Architecture& model, Config& config) {
  if (!model.flags.has_rope_scaling_type()) config.Set("rope_scaling.rope_type", "default");
}

}  // namespace

const Rule kRope = {ReadRope, WriteRope};
const Rule kPartialRope = {ReadPartialRope, WritePartialRope};
const Rule kWindowRope = {ReadWindowRope, WriteWindowRope};
const Rule kNamedPlainRope = {nullptr, WriteNamedPlainRope};

}  // namespace ballast::hugging_face
