#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "placement/placement.h"
#include "worker/trainer/parallel/group.h"

namespace ballast::parallel {

// Where one micro-batch's tokens go. A token has one row for each of its experts, and the rows are
// ordered by logical expert and then by token.
struct Route {
  at::Tensor row_of;               // [tokens, top_k]
  at::Tensor token_of;             // [tokens * top_k]
  std::vector<int64_t> first_row;  // By expert, and then the number of rows.
  std::vector<int64_t> counts;     // Rows by source rank and expert.
};

// Carries one layer's rows to their experts and back. It alone knows where each expert lives.
// Every rank of the group makes every call, also one that sends or receives nothing.
class Dispatcher {
 public:
  Dispatcher(const Group& group, int experts)
      : group_(group), placement_(placement::Placement::InOrder(experts, group.size())) {}

  const placement::Placement& placement() const { return placement_; }
  // Between steps, and on all ranks alike.
  void set_placement(placement::Placement placement) { placement_ = std::move(placement); }

  // `choices` holds logical expert ids, [tokens, top_k].
  Route PlanRoute(const at::Tensor& choices) const;

  // One tensor for each local slot, its rows ordered by source rank and token. An expert thus gets
  // the same tensor wherever it lives.
  std::vector<at::Tensor> ToExperts(const at::Tensor& rows, const Route& route) const;

  // The way back.
  at::Tensor FromExperts(const std::vector<at::Tensor>& by_slot, const Route& route) const;

 private:
  int64_t Count(const Route& route, int source, int expert) const {
    return route.counts[static_cast<size_t>(source) * placement_.slots() + expert];
  }
  std::vector<Transfer> TokenSide(const at::Tensor& rows, const Route& route) const;
  std::vector<Transfer> ExpertSide(const std::vector<at::Tensor>& by_slot,
                                   const Route& route) const;

  const Group& group_;
  placement::Placement placement_;
};

}  // namespace ballast::parallel
