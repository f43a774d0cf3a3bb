#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "formats/hugging_face/peft_config.h"
#include "formats/hugging_face/weights_writer.h"
#include "layout/adapters.h"

namespace ballast::hugging_face {

// It comes before each module's name in a PEFT folder.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

// Whether it has an adapter_config.json, and no model of its own.
bool IsAdapterFolder(const std::filesystem::path& folder);

// A PEFT folder of LoRA adapters. A layer's experts may be apart, or fused as in transformers 5.
class PeftFolder {
 public:
  // It refuses a tensor that is no adapter of a linear layer.
  static absl::StatusOr<PeftFolder> Open(const std::filesystem::path& folder);

  const PeftConfig& config() const { return config_; }
  // The LoRA flags of a job with just these adapters.
  v1::Args Flags() const;
  int64_t elements() const;
  // Reads the factors by their logical names. It refuses a model that has other adapters.
  absl::StatusOr<TensorReader> ReaderFor(const layout::ModelShape& shape) const;

 private:
  // One A and B, and the logical matrices whose rows B has in turn. For fused experts those have a
  // `*` in place of an expert's id.
  struct Module {
    std::string name;
    SafetensorsFiles::Entry a;
    SafetensorsFiles::Entry b;
    std::vector<std::string> matrices;
  };

  absl::Status AddModule(const std::string& name);

  std::filesystem::path file_;
  PeftConfig config_;
  std::shared_ptr<SafetensorsFiles> tensors_;
  std::vector<Module> modules_;
};

}  // namespace ballast::hugging_face
