#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/weight_gatherer.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::trainer {

// One MoE layer's step. Of the whole job and equal on all ranks, except where it says otherwise.
struct LayerLoad {
  int layer = 0;
  std::vector<double> expert_tokens;  // By logical expert.
  std::vector<int64_t> rank_tokens;   // By expert-parallel rank: what it processed.
  int64_t dropped = 0;
  double busiest_seconds = 0;  // The longest that an expert-parallel rank's experts took.
  int64_t copies = 0;          // In the layer's first expert group.
  int64_t own_tokens = 0;
  double own_seconds = 0;
};

// Measured by the tensor allocator and the system.
struct MemoryUse {
  int64_t state_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t peak_resident_bytes = 0;
  int64_t peak_gpu_bytes = 0;
};

// One rank's forward and backward passes of a step.
struct PassTimes {
  double seconds = 0;
  double pipeline_wait_seconds = 0;  // Of those, waiting for another stage.
  double busy_seconds = 0;           // Waiting for no rank.
};

// Of the whole job, and equal on all ranks.
struct StepResult {
  double loss = 0;
  double aux_loss = 0;
  double z_loss = 0;
  double gradient_norm = 0;
  bool skipped = false;             // The gradient was not finite, and no state has changed.
  distributed::GatherStats gather;  // The worst rank's.
  std::vector<LayerLoad> layers;
  std::vector<MemoryUse> memory;  // By rank.
  std::vector<PassTimes> times;   // By rank.
};

// What one rank adds to that.
struct StepShare {
  double loss = 0;
  double aux_loss = 0;
  double z_loss = 0;
  distributed::GatherStats gather;
  MemoryUse memory;
  PassTimes times;
};

// Every rank calls it. `layers` has all of the model's MoE layers, and zeros for other stages'.
StepResult SumOverRanks(const StepShare& share, const kernels::ExactSum& squared_gradients,
                        const std::map<int, model::LayerTally>& layers,
                        const distributed::Communicator& communicator);

}  // namespace ballast::trainer
