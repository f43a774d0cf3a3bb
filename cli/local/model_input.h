#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "formats/checkpoint/adapter_source.h"

// What `export`, `score` and `generate` share.
namespace ballast::cli {

struct Model {
  std::filesystem::path path;  // One checkpoint's own folder, or a Hugging Face folder.
  // The LoRA adapters that go on it, if any.
  std::optional<checkpoint::AdapterSource> adapters;
  std::string chat_template;  // The file of one that it was trained with, if not its tokenizer's.
  bool is_hugging_face = false;
  std::filesystem::path origin;  // The folder with the configs that it came with, if any.
  v1::Args saved_args;           // The flags of the job that saved the checkpoint.
  // The plan of a job that loads the model from `path` onto one rank, in fp32. Its seq-length is
  // the model's max-position-embeddings.
  v1::Plan plan;
};

// It prints any warnings. `path` is a checkpoint, a folder of them for its latest, a Hugging
// Face folder or a PEFT folder. `adapters` is --lora-load, or empty.
absl::StatusOr<Model> OpenModel(const std::filesystem::path& path, const std::string& adapters);

}  // namespace ballast::cli
