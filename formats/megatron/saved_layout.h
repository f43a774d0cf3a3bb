#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/megatron/parameters.h"
#include "formats/megatron/saved_args.h"
#include "layout/range.h"

namespace ballast::megatron {

// The parallel layout of the job that saved a checkpoint.
struct SavedLayout {
  // Nothing if a size is 0, does not divide the experts, or makes more than 2^16 ranks.
  static std::optional<SavedLayout> Of(const SavedArgs& saved, int experts);

  // The ranks among which tensor parallelism may split it.
  int RanksSplitting(const Parameter& parameter) const {
    return parameter.experts > 0 ? expert_tensor : tensor;
  }

  int tensor = 1;
  int pipeline = 1;
  int virtual_stages = 1;
  int expert = 1;
  int expert_tensor = 1;
};

// The layers of each model chunk, in the model's order, so that chunk i is on stage i % pipeline.
// Nothing if the arguments split them in a way that is not known here.
std::optional<std::vector<layout::Range>> ChunkLayers(const SavedArgs& saved,
                                                      const SavedLayout& ranks, int layers);

}  // namespace ballast::megatron
