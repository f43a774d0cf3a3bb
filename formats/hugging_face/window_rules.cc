#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "formats/hugging_face/rules.h"

namespace ballast::hugging_face {

namespace {

constexpr const char* kWindow = "sliding_window";
constexpr const char* kLayerTypes = "layer_types";
constexpr const char* kWindowedType = "sliding_attention";
constexpr const char* kFullType = "full_attention";

void ReadWindows(Config& config, Architecture& model, absl::FunctionRef<bool(int)> is_windowed) {
  if (!config.Has(kWindow)) return;
  model.window = static_cast<int>(config.Integer(kWindow));
  for (int layer = 0; layer < model.flags.num_layers(); ++layer) {
    if (is_windowed(layer)) model.windowed_layers.insert(layer);
  }
  if (model.window < 1 && !model.windowed_layers.empty())
    config.Refuse(kWindow, "which is out of range. Make it at least 1, or null.");
}

// `by_default` holds if the config lists no layer's type.
void ReadTypedLayers(Config& config, Architecture& model, absl::FunctionRef<bool(int)> by_default) {
  if (!config.Has(kLayerTypes)) return ReadWindows(config, model, by_default);
  const std::vector<std::string> types = config.Texts(kLayerTypes);
  const auto is_known = [](const std::string& type) {
    return type == kWindowedType || type == kFullType;
  };
  if (std::ssize(types) != model.flags.num_layers() || !std::ranges::all_of(types, is_known)) {
    config.Refuse(kLayerTypes,
                  "which does not give each layer sliding_attention or "
                  "full_attention. Correct it.");
    return;
  }
  ReadWindows(config, model, [&types](int layer) { return types[layer] == kWindowedType; });
}

void WriteWindow(const Architecture& model, Config& config) {
  config.Set(kWindow, model.window > 0 ? Config::Value(model.window) : Config::Value(nullptr));
}

// These families make a windowed mask even if no layer has one, so they need its size.
void WriteTypedLayers(const Architecture& model, Config& config) {
  config.Set(kWindow, model.window > 0 ? model.window : model.flags.max_position_embeddings());
  std::vector<std::string> types(model.flags.num_layers(), kFullType);
  for (const int layer : model.windowed_layers) types[layer] = kWindowedType;
  config.Set(kLayerTypes, types);
}

void ReadGemma3Windows(Config& config, Architecture& model) {
  const int64_t period = std::max<int64_t>(1, config.Integer("sliding_window_pattern"));
  ReadTypedLayers(config, model, [period](int layer) { return (layer + 1) % period != 0; });
}

void ReadQwenWindows(Config& config, Architecture& model) {
  if (!config.Switch("use_sliding_window")) return;
  const int64_t first = config.Integer("max_window_layers");
  ReadTypedLayers(config, model, [first](int layer) { return layer >= first; });
}

void WriteQwenWindows(const Architecture& model, Config& config) {
  if (model.window == 0) return WriteWindow(model, config);
  config.Set("use_sliding_window", true);
  WriteTypedLayers(model, config);
}

// The releases of transformers differ on which layers of Qwen's MoE models get a window.
void CheckNoWindow(Config& config, Architecture& model) {
  if (!config.Switch("use_sliding_window") || !config.Has(kWindow) ||
      config.Integer(kWindow) >= model.flags.max_position_embeddings()) {
    return;
  }
  config.Refuse(kWindow,
                "which Ballast does not read for this family. Set use_sliding_window to "
                "false, and give the job --window-size.");
}

void ReadAllWindows(Config& config, Architecture& model) {
  ReadWindows(config, model, [](int) { return true; });
}

// transformers takes a Mistral with `layer_types` for a Ministral, which follows them.
void ReadMistralWindows(Config& config, Architecture& model) {
  ReadTypedLayers(config, model, [](int) { return true; });
}

void ReadAlternateWindows(Config& config, Architecture& model) {
  ReadTypedLayers(config, model, [](int layer) { return layer % 2 == 0; });
}

void WriteNoWindow(const Architecture& /*model*/, Config& config) { config.Set(kWindow, nullptr); }

}  // namespace

const Rule kSlidingWindow = {ReadAllWindows, WriteWindow};
const Rule kMistralWindows = {ReadMistralWindows, WriteWindow};
const Rule kAlternateWindows = {ReadAlternateWindows, WriteTypedLayers};
const Rule kGemma3Windows = {ReadGemma3Windows, WriteTypedLayers};
const Rule kQwenWindows = {ReadQwenWindows, WriteQwenWindows};
const Rule kNoWindow = {CheckNoWindow, WriteNoWindow};

}  // namespace ballast::hugging_face
