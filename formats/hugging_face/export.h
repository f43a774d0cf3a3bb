#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/weights_writer.h"

namespace ballast::hugging_face {

struct ExportRequest {
  Architecture model;
  v1::TokenizerPatch tokenizer;
  TensorReader source;
  WeightsFormat format;
  // The folder that the model came from, if any. Its config is kept if it still describes `model`,
  // and with it the family and the settings that mean nothing to Ballast.
  std::filesystem::path origin;
};

struct Exported {
  std::string_view family;
  std::string_view model_type;
  WrittenWeights weights;
};

// Writes a model folder atomically. `folder` must be new or empty.
absl::StatusOr<Exported> Export(const ExportRequest& request, const std::filesystem::path& folder);

}  // namespace ballast::hugging_face
