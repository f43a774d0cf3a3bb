#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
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
  v1::Args dropout;  // The job's rates, for a model that has no origin.
  // A folder with the configs that the model came with, if any. They are kept, apart from the keys
  // that no longer describe `model`.
  std::filesystem::path origin;
  // The template that the model was trained with, if it is not the tokenizer's, and the token with
  // which that ends an answer.
  std::string chat_template;
  std::optional<int32_t> end_of_answer;
};

struct Exported {
  std::string_view family;
  std::string_view model_type;
  WrittenWeights weights;
};

// Writes a model folder atomically. `folder` must be new or empty.
absl::StatusOr<Exported> Export(const ExportRequest& request, const std::filesystem::path& folder);

// The same for a PEFT folder. `request.source` reads the factors, and `base` is where PEFT finds
// the model that they belong to.
absl::StatusOr<Exported> ExportAdapter(ExportRequest request, const layout::ModelShape& shape,
                                       const std::filesystem::path& base,
                                       const std::filesystem::path& folder);

}  // namespace ballast::hugging_face
