#pragma once

#include <cstdint>

#include "layout/state_layout.h"
#include "plan/config/job.h"

namespace ballast::features {

// What lasts beyond one micro-batch on one rank, in bytes. It mirrors `worker/trainer/params/` and
// `worker/trainer/optim/`.
struct StateMemory {
  // These two include the most that is ever whole of sharded or released buckets.
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // The master weights and the optimizer state that are not offloaded.
  int64_t offloaded = 0;
  int64_t saved_shards = 0;     // The fp32 master weights and the state that this rank saves.
  int64_t saved_offloaded = 0;  // The part of that which is offloaded.
  int64_t update_scratch = 0;   // What the update needs on top, for a moment.
};

// `layout` is that of the tensors that train, on the rank of `grid`.
StateMemory EstimateState(const EngineConfig& engine, const layout::StateLayout& layout,
                          const layout::RankGrid& grid, bool on_gpu);

}  // namespace ballast::features
