#pragma once

#include <cstdint>

#include "layout/state_layout.h"
#include "plan/config/model.h"
#include "plan/config/optimizer.h"

namespace ballast {

// How the distributed optimizer's parameter all-gathers are scheduled.
struct GatherOptions {
  bool overlap = false;      // Buckets are gathered one by one during the forward pass.
  bool learn_order = false;  // They are prefetched in the order in which the first step used them.
  int64_t budget_bytes = 0;  // For sharded weights that are gathered. 0 is two layers.
};

// The settings that decide the arithmetic and the memory of a training step.
struct EngineConfig {
  ModelConfig model;
  layout::LayoutOptions layout;
  OptimizerConfig optimizer;
  bool overlap_reduce = false;  // Gradients are reduced bucket by bucket during the backward pass.
  GatherOptions gather;
  bool reference_kernels = false;  // `--kernels reference`: every operation uses that back end.

  // Only a GPU has other memory to offload to.
  layout::LayoutOptions LayoutOn(bool on_gpu) const {
    layout::LayoutOptions options = layout;
    if (!on_gpu) options.offloaded_fraction = 0;
    return options;
  }
};

}  // namespace ballast
