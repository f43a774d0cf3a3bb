#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "layout/model_shape.h"

namespace ballast::checkpoint {

// What a job loads its tensors from: one checkpoint, Megatron's too, or a Hugging Face folder.
struct Source {
  // The files that `rank` wrote are searched first, since they usually hold all that it needs.
  // Megatron's checkpoints show their optimizer's state, and master weights, only `with_optimizer`.
  static absl::StatusOr<Source> Open(const std::filesystem::path& path, int rank = 0,
                                     bool with_optimizer = false);

  // A PEFT folder or a LoRA checkpoint, of which it reads only the adapters' weights.
  static absl::StatusOr<Source> OpenAdapters(const std::filesystem::path& path,
                                             const layout::ModelShape& shape);

  bool is_hugging_face = false;  // Such a folder has only weights, and its manifest is empty.
  v1::CheckpointManifest manifest;
  // Reads a logical tensor from its element `first` on. `kind` is `kMasters` for the weights, or
  // the name of an array of optimizer state.
  std::function<absl::Status(std::string_view kind, const std::string& name, int64_t first,
                             std::span<float> values)>
      read;
  // Whether it has tensors of that kind at all.
  std::function<absl::StatusOr<bool>(std::string_view kind)> holds = [](std::string_view) {
    return false;
  };
};

}  // namespace ballast::checkpoint
