#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "layout/range.h"
#include "placement/placement.h"
#include "placement/sharing.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::model {

// The permuted order of one rank's tokens, in which each (token, chosen expert) pair has a row. The
// rows are sorted by expert id and then by token, and dropped pairs come last.
struct TokenPermutation {
  at::Tensor row_of;    // [local_tokens, top_k]: the row of each pair.
  at::Tensor token_of;  // [local_tokens * top_k]: the token of each row.
  // [experts + 1]: each expert's first row, and then the first dropped row.
  std::vector<int64_t> first_row;
  std::vector<int64_t> counts;  // [ranks * experts]: the rows that each rank has for each expert.
  std::vector<int64_t> totals;  // [experts]: those counts, summed over the ranks.
};

// The splits of one micro-batch's all-to-alls, as one rank sees them.
struct DispatchPlan {
  // Permuted rows that go to one slot of one rank. A slot is a rank's storage for one expert.
  struct Send {
    int rank;
    int slot;
    layout::Range rows;
  };

  TokenPermutation permutation;
  std::vector<Send> sends;  // They are sorted by rank and then by slot.
  // [slots][ranks]: the rows that each of this rank's slots receives from each rank.
  std::vector<std::vector<int64_t>> receive_counts;
};

// Megatron's MoEAlltoAllTokenDispatcher for one layer: it sends tokens to their experts and brings
// the outputs back. It holds the placement, which says which rank has which expert, so the rest of
// the model uses only global expert ids, which no migration changes.
// Every rank of the expert-parallel group makes every call, even if it has nothing to transfer.
class TokenDispatcher {
 public:
  TokenDispatcher(const distributed::ProcessGroup& group, int experts)
      : group_(group), placement_(placement::Placement::InOrder(experts, group.size())) {}

  const placement::Placement& placement() const { return placement_; }
  // All ranks of the group must set the same placement, between two steps.
  void set_placement(placement::Placement placement) { placement_ = std::move(placement); }

  // Sorts the router's `choices`, [local_tokens, top_k], by expert, and all-gathers the counts. The
  // id one past the last expert marks a dropped choice.
  TokenPermutation Permute(const at::Tensor& choices) const;

  // Splits each expert's rows between the expert and its replicas, so as to balance the ranks.
  DispatchPlan PlanDispatch(TokenPermutation permutation,
                            const placement::ReplicaMap& replicas) const;

  // Takes the permuted `rows`, [local_tokens * top_k, hidden]. Returns a [received, hidden] tensor
  // for each local expert and then each replica, ordered by source rank and token. An expert
  // without replicas therefore gets the same input on whichever rank it is placed.
  std::vector<at::Tensor> DispatchAllToAll(const at::Tensor& rows, const DispatchPlan& plan) const;

  // The inverse of `DispatchAllToAll`, and so also its backward pass. Dropped rows are 0.
  at::Tensor CombineAllToAll(const std::vector<at::Tensor>& by_slot,
                             const DispatchPlan& plan) const;

 private:
  const distributed::ProcessGroup& group_;
  placement::Placement placement_;
};

}  // namespace ballast::model
