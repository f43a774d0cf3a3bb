#pragma once

#include <span>
#include <vector>

#include "placement/sharing.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// One layer's copies of experts in spare slots. They last for one step: its update makes them stale
// anyway, so choosing them anew costs nothing, and there is nothing of them to save or migrate.
// Every rank of the group makes every call.
class ExpertReplicas {
 public:
  ExpertReplicas(const params::ParameterStore& store, int layer, int spare_slots,
                 const distributed::ProcessGroup& group)
      : store_(store), layer_(layer), spare_slots_(spare_slots), group_(group) {}

  const placement::ReplicaMap& copies() const { return copies_; }

  // Chooses the copies that level these counts, and fills them from their homes.
  void Replicate(std::span<const int64_t> tokens, const placement::Placement& placement);

  // Adds each copy's gradient to its home's, in rank order. Only then are the homes' done.
  void ReturnGradients() const;

 private:
  struct Loan {
    int peer;
    int slot;  // On this rank.
  };

  const params::ParameterStore& store_;
  int layer_;
  int spare_slots_;
  const distributed::ProcessGroup& group_;
  placement::ReplicaMap copies_;
  std::vector<Loan> lent_;
  std::vector<Loan> borrowed_;
  int64_t most_lent_ = 0;  // By any one rank.
};

}  // namespace ballast::model
