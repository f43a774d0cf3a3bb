#include "formats/hugging_face/peft_config.h"

#include <cmath>
#include <filesystem>
#include <set>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/hugging_face/json_file.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {

namespace {

constexpr const char* kGateUpPattern = R"(.*\.gate_up_proj)";
constexpr int64_t kMaxRank = 4096;

// Returns the first key that asks for more than plain LoRA on every layer, or null.
const char* UnsupportedKey(const nlohmann::json& json) {
  for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "modules_to_save",
                          "layers_to_transform", "layer_replication", "trainable_token_indices",
                          "alora_invocation_tokens", "arrow_config"}) {
    if (json.contains(key) && !json[key].empty() && json[key] != false) return key;
  }
  if (json.value("peft_type", "") != "LORA") return "peft_type";
  if (json.value("bias", "none") != "none") return "bias";
  // PiSSA and the like change the base's weights as they begin.
  const nlohmann::json init = json.value("init_lora_weights", nlohmann::json());
  const bool keeps_base =
      !init.is_string() || init == "gaussian" || init == "eva" || init == "orthogonal";
  return keeps_base ? nullptr : "init_lora_weights";
}

// PEFT doubles the rank and alpha where it fuses the experts' gate_proj and up_proj. Returns the
// pattern's value for that, `otherwise` if it has none, or -1 if it has any other.
double GateUpValue(const nlohmann::json& json, const char* key, double otherwise) {
  if (!json.contains(key) || json[key].empty()) return otherwise;
  const bool is_plain = json[key].size() == 1 && json[key].begin().key().ends_with("gate_up_proj");
  return is_plain ? json[key].front().get<double>() : -1;
}

}  // namespace

absl::StatusOr<PeftConfig> ReadPeftConfig(const std::filesystem::path& folder) try {
  const std::filesystem::path file = folder / kAdapterConfigName;
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json json, ReadObject(file));
  const auto refuse = [&](const char* key) {
    return Refusal(
        file,
        absl::StrFormat("has %s: %s, which Ballast does not support. Merge the adapter with PEFT, "
                        "and load that model.",
                        key, Printable(Shortened(json.value(key, nlohmann::json()).dump(), 100))));
  };
  if (const char* key = UnsupportedKey(json)) return refuse(key);
  const double rank = json.value("r", 8.0);
  const double alpha = json.value("lora_alpha", 8.0);
  if (rank < 1 || rank > kMaxRank || rank != std::floor(rank)) return refuse("r");
  if (alpha <= 0) return refuse("lora_alpha");
  const double power = json.value("use_rslora", false) ? 0.5 : 1;
  const double gate_up_rank = GateUpValue(json, "rank_pattern", rank);
  if (gate_up_rank < 1 || gate_up_rank > 2 * kMaxRank) return refuse("rank_pattern");
  const double scale = alpha / std::pow(rank, power);
  if (std::abs(GateUpValue(json, "alpha_pattern", alpha) / std::pow(gate_up_rank, power) / scale -
               1) > 1e-9)
    return refuse("alpha_pattern");
  PeftConfig config{.rank = std::llround(rank),
                    .alpha = power == 1 ? alpha : scale * rank,
                    .dropout = json.value("lora_dropout", 0.0),
                    .gate_up_rank = gate_up_rank == rank ? 0 : std::llround(gate_up_rank)};
  if (const char* key = "base_model_name_or_path"; json.contains(key) && !json[key].is_null())
    config.base = json[key].get<std::string>();
  if (const char* key = "target_parameters"; json.contains(key) && !json[key].is_null())
    config.target_parameters = json[key].get<std::set<std::string>>();
  return config;
} catch (const nlohmann::json::exception&) {
  return Refusal(folder / kAdapterConfigName,
                 "has a value of the wrong type. Save it again with PEFT.");
}

std::string PeftConfigText(const PeftConfig& config) {
  nlohmann::json json = {{"peft_type", "LORA"},
                         {"task_type", "CAUSAL_LM"},
                         {"base_model_name_or_path", config.base},
                         {"r", config.rank},
                         {"lora_alpha", config.alpha},
                         {"lora_dropout", config.dropout},
                         {"bias", "none"},
                         {"fan_in_fan_out", config.transposes},
                         {"inference_mode", true},
                         {"target_modules", config.target_modules}};
  // Some readers take only a whole number.
  if (config.alpha == std::floor(config.alpha) && config.alpha < 1e9)
    json["lora_alpha"] = std::llround(config.alpha);
  if (!config.target_parameters.empty()) json["target_parameters"] = config.target_parameters;
  if (config.gate_up_rank > 0) {
    json["rank_pattern"][kGateUpPattern] = config.gate_up_rank;
    json["alpha_pattern"][kGateUpPattern] = config.alpha * config.gate_up_rank / config.rank;
  }
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace ballast::hugging_face
