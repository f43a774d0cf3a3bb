#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/megatron/parameters.h"
#include "formats/megatron/pickle.h"
#include "formats/megatron/pieces.h"
#include "formats/megatron/saved_args.h"

namespace ballast::megatron {

// What a checkpoint holds for each parameter. Only a job in bf16 or fp16 needs master weights.
enum Array : size_t { kModelWeights, kMasterWeights, kFirstMoment, kSecondMoment, kArrays };

// The distributed optimizer's names for them.
inline constexpr std::array<std::string_view, kArrays> kArrayNames = {"", "param", "exp_avg",
                                                                      "exp_avg_sq"};

// The tensors of a checkpoint in one of the two formats. Not thread-safe.
class Store {
 public:
  virtual ~Store() = default;

  // The dict with `args`, `iteration` and `opt_param_scheduler`.
  virtual const Value& common() const = 0;

  // Finds every parameter in its shape, and refuses a tensor that the model has no use for. It
  // comes before the calls below, and its arguments must outlive the store.
  virtual absl::Status FindModel(const Model& model, const SavedArgs& saved) = 0;
  // Finds Adam's state, and returns its count of steps, or else `StateIsLeft`.
  virtual absl::StatusOr<int64_t> FindAdamState() = 0;

  // Returns sorted pieces, or none if the array is master weights that the job did not keep.
  virtual absl::StatusOr<Pieces> PiecesOf(Array array, const Parameter& parameter, int expert) = 0;

  // Checks that every file is there and describes what it should, without reading tensors.
  virtual absl::Status CheckFiles() = 0;
  // Checks the checksums of the model's weights, or of everything.
  virtual absl::Status Verify(bool weights_only) = 0;
};

absl::StatusOr<std::unique_ptr<Store>> OpenDistStore(const std::filesystem::path& folder);
absl::StatusOr<std::unique_ptr<Store>> OpenTorchStore(const std::filesystem::path& folder);

// The errors that both formats have. `file` is the one that lists the tensors.
absl::Status MissingTensor(const std::filesystem::path& file, const Parameter& parameter);
absl::Status UnusedTensor(const std::filesystem::path& file, std::string_view key);
absl::Status MisshapenTensor(const std::filesystem::path& file, std::string_view key,
                             const Sizes& found, const Sizes& wanted);

}  // namespace ballast::megatron
