#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/megatron/archive.h"
#include "formats/megatron/store.h"
#include "formats/megatron/tensor_view.h"

// One model-parallel rank's folder in the torch format, such as mp_rank_01_003.
namespace ballast::megatron {

// A tensor of the rank's model, with whatever the optimizer keeps for it.
struct RankTensor {
  std::string key;
  std::array<std::optional<TensorView>, kArrays> arrays;  // It always has kModelWeights.

  const TensorView& weights() const { return *arrays[kModelWeights]; }
};

// One state dict, of which a rank has one for each virtual stage.
struct RankChunk {
  std::vector<RankTensor> tensors;  // They are in the order of `named_parameters`.
  std::map<std::string, size_t, std::less<>> index_of;
};

struct RankFile {
  // `pickle` is that of the archive at `place`. It checks that each tensor's storage is there.
  static absl::StatusOr<RankFile> Of(const Value& pickle, OpenArchives& archives,
                                     const ArchivePlace& place);

  const ArchivePlace& PlaceOf(Array array) const {
    return array == kModelWeights ? place : state_place;
  }

  ArchivePlace place;
  ArchivePlace state_place;  // Where the optimizer's arrays are.
  std::vector<RankChunk> chunks;
};

// Adds the optimizer's arrays, from the pickle or from the distrib_optim.pt beside it. Under expert
// parallelism a rank may have them for only its experts. Returns `StateIsLeft` if they do not fit.
absl::Status AddAdamState(const Value& pickle, OpenArchives& archives, RankFile& file);

}  // namespace ballast::megatron
