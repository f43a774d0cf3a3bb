#include "formats/hugging_face/description.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace ballast::hugging_face {
namespace {

const Family* FamilyOf(Config& config) {
  const std::string type = config.Text("model_type");
  std::vector<std::string_view> types;
  for (const Family& family : Families()) {
    if (family.model_type == type) return &family;
    types.push_back(family.model_type);
  }
  config.Refuse("model_type",
                absl::StrCat("which Ballast lacks. Use one of ", absl::StrJoin(types, ", "), "."));
  return nullptr;
}

Config NearestConfig(const Family& family, const Architecture& model) {
  Config config;
  config.Set("model_type", std::string(family.model_type));
  config.AddMissing(absl::StrCat(R"({"architectures": [")", family.model_class, R"("]})"));
  config.AddMissing(family.fixed);
  WriteKeys(family.keys, model.flags, config);
  for (const Rule* rule : family.rules) {
    if (rule->write != nullptr) rule->write(model, config);
  }
  return config;
}

// Gives `model` the biases and the shared expert that `offered` has. They are exported as zeros, so
// they change nothing.
Architecture WithZerosOf(const Architecture& offered, Architecture model) {
  if (offered.flags.add_qkv_bias()) model.flags.set_add_qkv_bias(true);
  if (!model.flags.has_moe_shared_expert_intermediate_size()) {
    for (const char* flag : {"moe-shared-expert-intermediate-size", "moe-shared-expert-gate"})
      JobFlag(flag).Copy(offered.flags, model.flags);
  }
  if (!offered.flags.disable_bias_linear()) model.flags.clear_disable_bias_linear();
  if (offered.flags.moe_router_enable_expert_bias()) {
    model.flags.set_moe_router_enable_expert_bias(true);
  }
  Normalize(model);
  return model;
}

void ReadTrainingSettings(Config& config, Description& description) {
  description.dropout.set_hidden_dropout(0);
  description.dropout.set_attention_dropout(0);
  for (const Key& key : description.family->dropout_keys) {
    if (config.Has(key.name)) ReadKeys({&key, 1}, config, description.dropout);
  }
  if (config.Has("embd_pdrop") && config.Shown("embd_pdrop") != config.Shown("resid_pdrop")) {
    description.warnings.emplace_back(
        "Its embd_pdrop differs from its resid_pdrop, and Ballast has one rate for both, "
        "--hidden-dropout. That defaults to resid_pdrop.");
  }
  if (config.Has("router_jitter_noise") && config.Number("router_jitter_noise") != 0) {
    description.warnings.emplace_back(
        "It has router_jitter_noise, and Ballast trains without that noise.");
  }
}

}  // namespace

absl::StatusOr<Description> Describe(Config config) {
  Config read = config.Copy();
  const Family* family = FamilyOf(read);
  const Quantization quantization = QuantizationOf(read);
  if (family == nullptr) return read.status();
  for (const auto& [other, name] : family->aliases) read.Rename(other, name);
  read.AddMissing(family->defaults);
  read.Require(family->fixed);
  read.Require(R"({"is_causal": true})");

  Architecture model;
  for (const Setting& flag : family->flags) {
    ABSL_RETURN_IF_ERROR(JobFlag(flag.name).Set(flag.words, model.flags));
  }
  ReadKeys(family->keys, read, model.flags);
  for (const Rule* rule : family->rules) {
    if (read.status().ok() && rule->read != nullptr) rule->read(read, model);
  }
  Description description{std::move(config), family, std::move(model),
                          read.Integers("eos_token_id")};
  description.quantization = quantization;
  ReadTrainingSettings(read, description);
  ABSL_RETURN_IF_ERROR(read.status());
  Normalize(description.model);
  return description;
}

std::optional<Description> Amend(const Description& origin, const Architecture& model) {
  Config config = origin.config.Copy();
  Config before = NearestConfig(*origin.family, origin.model);
  const Config after = NearestConfig(*origin.family, model);
  // A changed key must not be overruled by another name for it.
  for (const auto& [other, name] : origin.family->aliases) {
    if (before.Shown(name) != after.Shown(name)) config.Erase(other);
  }
  const auto rope_keys = {"rope_parameters", "rope_scaling", "rope_theta", "rope_local_base_freq",
                          "partial_rotary_factor"};
  if (std::ranges::any_of(rope_keys,
                          [&](const char* key) { return before.Shown(key) != after.Shown(key); })) {
    for (const char* key : rope_keys) {
      config.Erase(key);
      before.Erase(key);
    }
  }
  config.ApplyChanges(before, after);
  absl::StatusOr<Description> amended = Describe(std::move(config));
  if (!amended.ok() || !Differences(model, amended->model).empty()) return std::nullopt;
  return *std::move(amended);
}

absl::StatusOr<Description> FindFamily(const Architecture& model) {
  std::string_view nearest;
  std::vector<std::string> fewest;
  for (const Family& family : Families()) {
    // Reading the config back reveals what it cannot express, even a flag that no rule knows.
    absl::StatusOr<Description> offer = Describe(NearestConfig(family, model));
    if (!offer.ok()) continue;
    std::vector<std::string> differences =
        Differences(WithZerosOf(offer->model, model), offer->model);
    if (differences.empty()) return offer;
    if (nearest.empty() || differences.size() < fewest.size()) {
      nearest = family.name;
      fewest = std::move(differences);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat("No Hugging Face family computes this model. The nearest is ", nearest,
                   ", which ", absl::StrJoin(fewest, " and "),
                   ". Train with a family's flags; `ballast score` and `generate` take the "
                   "checkpoint as it is."));
}

}  // namespace ballast::hugging_face
