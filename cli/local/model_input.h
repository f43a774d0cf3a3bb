#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"

// What `export`, `score` and `generate` share.
namespace ballast::cli {

struct Model {
  std::filesystem::path path;  // One checkpoint's own folder, or a Hugging Face folder.
  bool is_hugging_face = false;
  std::filesystem::path origin;  // The folder with the configs that it came with, if any.
  v1::Args saved_args;           // The flags of the job that saved the checkpoint.
  // The plan of a job that loads the model from `path` onto one rank, in fp32. Its seq-length is
  // the model's max-position-embeddings.
  v1::Plan plan;
};

// It prints any warnings. `path` is a checkpoint, a folder of them for its latest, or a Hugging
// Face folder.
absl::StatusOr<Model> OpenModel(const std::filesystem::path& path);

}  // namespace ballast::cli
