#pragma once

#include "placement/placement.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

// Moves the owned part of one layer's experts, with all their optimizer state, between the ranks
// of an expert group, in place and through bounded scratch space. Afterwards the slots must be
// relabelled, and sharded weights gathered.
void MoveExperts(int layer, const placement::Placement& from, const placement::Placement& to,
                 const distributed::ProcessGroup& expert_group, const params::ParameterStore& store,
                 const Optimizer& optimizer);

}  // namespace ballast::optim
