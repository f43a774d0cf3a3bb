#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>

#include "placement/placement.h"
#include "placement/sharing.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/model/moe/all_to_all_dispatch.h"
#include "worker/trainer/model/moe/dispatch.h"
#include "worker/trainer/model/moe/expert_replicas.h"
#include "worker/trainer/model/moe/router.h"
#include "worker/trainer/params/expert_slots.h"

namespace ballast::model {

// Megatron's token dispatcher for one layer: it decides which slot of which rank takes each pair of
// a token and an expert. It holds the placement, which says which rank has which expert, so the
// rest of the model uses only global expert ids, which no migration changes.
//
// Every rank of the expert-parallel group makes every call, even if it has nothing to transfer.
class TokenDispatcher {
 public:
  TokenDispatcher(const distributed::ProcessGroup& group, const params::ExpertSlots& slots,
                  int experts, int layer);

  // All ranks of the group must set the same placement, between two steps.
  void set_placement(placement::Placement placement);

  // Starts the tokens' way to their experts, and counts them in `context.moe_stats`. On one rank it
  // does not wait for the device. With expert parallelism it waits once, for the sizes of the
  // messages, and with spare slots once more, for the counts by which it shares out the tokens.
  std::unique_ptr<Dispatch> Start(const at::Tensor& hidden, const Routing& routing,
                                  const ForwardContext& context) const;

  // It is null without spare slots. `Start` chooses them, and only in training.
  ExpertReplicas* replicas() const { return replicas_.get(); }

 private:
  std::unique_ptr<Dispatch> StartLocal(const at::Tensor& hidden, const Routing& routing,
                                       MoeStats* stats) const;
  // These two return what `AllToAllPlan::destinations` describes.
  at::Tensor HomeDestinations(const at::Tensor& choices) const;
  at::Tensor SharedDestinations(const at::Tensor& choices, bool chooses_replicas) const;
  // `pairs_by_destination` gets how many of this rank's pairs go to each slot of each rank.
  AllToAllPlan Plan(at::Tensor destinations, std::vector<int64_t>& pairs_by_destination) const;
  void Count(const AllToAllPlan& plan, const std::vector<int64_t>& pairs_by_destination,
             const placement::ReplicaMap& replicas, MoeLayerStats& stats) const;

  const distributed::ProcessGroup& group_;
  int layer_;
  int64_t slots_;  // On each rank, with the spare ones.
  at::Device device_;
  placement::Placement placement_;
  // int64 [experts + 1]: each expert's destination, and then a dropped pair's.
  at::Tensor home_of_;
  std::unique_ptr<ExpertReplicas> replicas_;
};

}  // namespace ballast::model
