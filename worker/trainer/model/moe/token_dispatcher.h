#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "layout/range.h"
#include "placement/sharing.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// One micro-batch's tokens, with a row for each of a token's choices. The rows are ordered by
// logical expert and then by token, and dropped choices come last.
struct SortedRows {
  at::Tensor row_of;               // [tokens, top_k]
  at::Tensor token_of;             // [tokens * top_k]
  std::vector<int64_t> first_row;  // By expert, and then the first dropped row.
  std::vector<int64_t> counts;     // Rows by source rank and expert.
  std::vector<int64_t> totals;     // Rows of all sources, by expert.
};

// Where those rows go.
struct Route {
  struct Departure {
    int rank;
    int slot;
    layout::Range rows;
  };

  SortedRows sorted;
  std::vector<Departure> departures;           // Ordered by rank and slot.
  std::vector<std::vector<int64_t>> arrivals;  // Rows by local slot and source rank.
};

// Carries one layer's rows to their experts and back. It alone knows where each expert lives.
// Every rank of the group makes every call, also one that sends or receives nothing.
class TokenDispatcher {
 public:
  TokenDispatcher(const ProcessGroup& group, int experts)
      : group_(group), placement_(placement::Placement::InOrder(experts, group.size())) {}

  const placement::Placement& placement() const { return placement_; }
  // Between steps, and on all ranks alike.
  void set_placement(placement::Placement placement) { placement_ = std::move(placement); }

  // `choices` holds logical expert ids, [tokens, top_k]. One past the last id drops a choice.
  SortedRows Sort(const at::Tensor& choices) const;

  // Shares each expert's rows among its home and its copies, so as to level the ranks.
  Route PlanRoute(SortedRows sorted, const placement::ReplicaMap& copies) const;

  // One tensor for each own slot and each copy, its rows ordered by source rank and token. An
  // expert without copies thus gets the same tensor wherever it lives.
  std::vector<at::Tensor> ToExperts(const at::Tensor& rows, const Route& route) const;

  // The way back. Dropped rows are 0.
  at::Tensor FromExperts(const std::vector<at::Tensor>& by_slot, const Route& route) const;

 private:
  const ProcessGroup& group_;
  placement::Placement placement_;
};

}  // namespace ballast::distributed
