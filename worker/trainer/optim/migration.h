#pragma once

#include <functional>
#include <vector>

#include "placement/placement.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::optim {

// All that a rank holds of the expert in one of its slots. Every slot has tensors of equal sizes.
using SlotTensors = std::function<std::vector<at::Tensor>(int slot)>;

// Migrates one layer's experts between the ranks of an expert-parallel group. It works in place,
// through a bounded staging buffer. A placement says which rank holds which expert. Afterwards the
// caller must call each store's `SetExpertInSlot`, and all-gather sharded weights.
void MoveExperts(const placement::Placement& from, const placement::Placement& to,
                 const distributed::ProcessGroup& expert_group, const SlotTensors& tensors_of);

}  // namespace ballast::optim
