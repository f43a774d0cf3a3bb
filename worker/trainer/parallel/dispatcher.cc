#include "worker/trainer/parallel/dispatcher.h"

#include <numeric>
#include <span>

#include "worker/trainer/kernels/forms.h"

namespace ballast::parallel {

Route Dispatcher::PlanRoute(const at::Tensor& choices) const {
  const at::Tensor on_host = choices.cpu().contiguous();
  const std::span chosen(on_host.const_data_ptr<int64_t>(), on_host.numel());
  std::vector<int64_t> own_counts(placement_.slots());
  for (const int64_t expert : chosen) ++own_counts[expert];
  std::vector<int64_t> first_row(own_counts.size() + 1);
  std::partial_sum(own_counts.begin(), own_counts.end(), first_row.begin() + 1);

  const at::Tensor row_of = kernels::Empty(choices.sizes(), at::kLong);
  const at::Tensor token_of = kernels::Empty({choices.numel()}, at::kLong);
  auto* const rows = row_of.data_ptr<int64_t>();
  auto* const tokens = token_of.data_ptr<int64_t>();
  const int64_t top_k = choices.size(1);
  std::vector<int64_t> next_row = first_row;
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    rows[i] = next_row[chosen[i]]++;
    tokens[rows[i]] = i / top_k;
  }
  return {row_of.to(choices.device()), token_of.to(choices.device()), std::move(first_row),
          group_.Collect(own_counts)};
}

std::vector<at::Tensor> Dispatcher::ToExperts(const at::Tensor& rows, const Route& route) const {
  std::vector<at::Tensor> by_slot;
  for (const int expert : placement_.ExpertsOn(group_.index())) {
    int64_t count = 0;
    for (int source = 0; source < group_.size(); ++source) count += Count(route, source, expert);
    by_slot.push_back(kernels::Empty({count, rows.size(1)}, rows.options()));
  }
  group_.Exchange(TokenSide(rows, route), ExpertSide(by_slot, route));
  return by_slot;
}

at::Tensor Dispatcher::FromExperts(const std::vector<at::Tensor>& by_slot,
                                   const Route& route) const {
  const at::Tensor& any = by_slot.front();
  at::Tensor rows = kernels::Empty({route.first_row.back(), any.size(1)}, any.options());
  group_.Exchange(ExpertSide(by_slot, route), TokenSide(rows, route));
  return rows;
}

// Both sides list a pair of ranks' transfers in slot order, which is how they match.
std::vector<Transfer> Dispatcher::TokenSide(const at::Tensor& rows, const Route& route) const {
  std::vector<Transfer> transfers;
  transfers.reserve(placement_.slots());
  for (int slot = 0; slot < placement_.slots(); ++slot) {
    const int expert = placement_.expert_in_slot[slot];
    transfers.push_back({placement_.RankOfSlot(slot),
                         rows.slice(0, route.first_row[expert], route.first_row[expert + 1])});
  }
  return transfers;
}

std::vector<Transfer> Dispatcher::ExpertSide(const std::vector<at::Tensor>& by_slot,
                                             const Route& route) const {
  std::vector<Transfer> transfers;
  const std::span<const int> experts = placement_.ExpertsOn(group_.index());
  for (size_t slot = 0; slot < experts.size(); ++slot) {
    int64_t begin = 0;
    for (int source = 0; source < group_.size(); ++source) {
      const int64_t count = Count(route, source, experts[slot]);
      transfers.push_back({source, by_slot[slot].narrow(0, begin, count)});
      begin += count;
    }
  }
  return transfers;
}

}  // namespace ballast::parallel
