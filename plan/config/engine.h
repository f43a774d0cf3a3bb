#pragma once

#include "layout/state_layout.h"
#include "plan/config/model.h"
#include "plan/config/optimizer.h"

namespace ballast {

// How the distributed optimizer's parameter all-gathers are scheduled.
struct GatherOptions {
  bool overlap = false;      // Buckets are gathered one by one during the forward pass.
  bool learn_order = false;  // They are prefetched in the order in which the first step used them.
};

// The settings that decide the arithmetic and the memory of a training step.
struct EngineConfig {
  ModelConfig model;
  layout::LayoutOptions layout;
  OptimizerConfig optimizer;
  bool overlap_reduce = false;  // Gradients are reduced bucket by bucket during the backward pass.
  GatherOptions gather;
  bool reference_kernels = false;  // `--kernels reference`: every operation uses that back end.
};

}  // namespace ballast
