#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "placement/placement.h"
#include "placement/sharing.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/params/expert_slots.h"

namespace ballast::model {

// One layer's expert replicas. A replica is a copy of a busy expert that another rank holds in a
// spare slot (storage for one more expert), and that takes some of the expert's tokens.
// Replicas last for one step. The optimizer's update makes them stale anyway, so choosing them anew
// costs nothing extra, and they are never checkpointed or migrated.
// Every rank of the expert-parallel group makes every call.
class ExpertReplicas {
 public:
  ExpertReplicas(params::ExpertSlots slots, const distributed::ProcessGroup& group)
      : slots_(std::move(slots)), group_(group) {}

  const placement::ReplicaMap& replica_map() const { return replica_map_; }

  // Chooses the replicas that balance the ranks, given each expert's `tokens`.
  void Choose(std::span<const int64_t> tokens, const placement::Placement& placement);

  // Copies their weights from the ranks that own those experts, unless the spare slots still have
  // them. The experts' weights must be in use.
  void SendWeights();

  // Adds each replica's gradient to its expert's, in rank order. Call it in each backward pass.
  // Where gradients last, it leaves the work to the pass that `ends_step`.
  void ReduceGradients(bool ends_step) const;

 private:
  // Joins an expert to one of its replicas. One of the two is on this rank.
  struct ReplicaLink {
    int peer;  // The rank at the other end.
    int slot;  // The slot at this rank's end.
  };

  params::ExpertSlots slots_;
  const distributed::ProcessGroup& group_;
  placement::ReplicaMap replica_map_;
  bool has_weights_ = false;
  std::vector<ReplicaLink> remote_replicas_;  // Replicas of this rank's experts on other ranks.
  std::vector<ReplicaLink> local_replicas_;   // Replicas of other ranks' experts on this one.
  int64_t max_remote_replicas_ = 0;           // The largest size of `remote_replicas_` on any rank.
};

}  // namespace ballast::model
