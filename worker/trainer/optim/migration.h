#pragma once

#include "placement/placement.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

// Migrates one layer's experts between the ranks of an expert-parallel group: the weights and the
// optimizer state that each rank owns of them. It works in place, through a bounded staging buffer.
// A placement says which rank holds which expert. Afterwards the caller must call the store's
// `SetExpertInSlot`, and all-gather sharded weights.
void MoveExperts(int layer, const placement::Placement& from, const placement::Placement& to,
                 const distributed::ProcessGroup& expert_group, const params::ParameterStore& store,
                 const Optimizer& optimizer);

}  // namespace ballast::optim
