#include "worker/trainer/model/moe/token_dispatcher.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {
namespace {

// Both sides list a pair of ranks' transfers in slot order, which is how they match.
std::vector<Transfer> TokenSide(const at::Tensor& rows, const Route& route) {
  std::vector<Transfer> transfers;
  transfers.reserve(route.departures.size());
  for (const Route::Departure& departure : route.departures) {
    transfers.push_back({departure.rank, rows.slice(0, departure.rows.begin, departure.rows.end)});
  }
  return transfers;
}

std::vector<Transfer> ExpertSide(const std::vector<at::Tensor>& by_slot, const Route& route) {
  std::vector<Transfer> transfers;
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    int64_t begin = 0;
    for (int source = 0; const int64_t count : route.arrivals[slot]) {
      transfers.push_back({source++, by_slot[slot].narrow(0, begin, count)});
      begin += count;
    }
  }
  return transfers;
}

}  // namespace

SortedRows TokenDispatcher::Sort(const at::Tensor& choices) const {
  const tracing::Span span("sort by expert");
  // The one wait for the device: the experts' row counts decide what the host asks of it next.
  const at::Tensor on_host = choices.cpu().contiguous();
  const std::span chosen(on_host.const_data_ptr<int64_t>(), on_host.numel());
  const size_t experts = placement_.slots();
  std::vector<int64_t> own_counts(experts + 1);
  for (const int64_t expert : chosen) ++own_counts[expert];
  own_counts.pop_back();
  std::vector<int64_t> first_row(experts + 1);
  std::partial_sum(own_counts.begin(), own_counts.end(), first_row.begin() + 1);

  const at::Tensor row_of = at::empty(choices.sizes(), at::kLong);
  const at::Tensor token_of = at::empty({choices.numel()}, at::kLong);
  auto* const rows = row_of.data_ptr<int64_t>();
  auto* const tokens = token_of.data_ptr<int64_t>();
  const int64_t top_k = choices.size(1);
  std::vector<int64_t> next_row = first_row;
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    rows[i] = next_row[chosen[i]]++;
    tokens[rows[i]] = i / top_k;
  }
  SortedRows sorted{base::ToDevice(row_of, choices.device()),
                    base::ToDevice(token_of, choices.device()), std::move(first_row),
                    group_.AllGatherValues(own_counts), std::vector<int64_t>(experts)};
  for (size_t i = 0; i < sorted.counts.size(); ++i) sorted.totals[i % experts] += sorted.counts[i];
  return sorted;
}

Route TokenDispatcher::PlanRoute(SortedRows sorted, const placement::ReplicaMap& copies) const {
  const int self = group_.index();
  const size_t experts = placement_.slots();
  const auto shares = placement::ShareTokens(sorted.totals, placement_, copies);
  Route route;
  route.arrivals.resize(placement_.slots_per_rank() + (copies.empty() ? 0 : copies[self].size()));
  for (size_t expert = 0; expert < experts; ++expert) {
    std::vector<int64_t> by_source(group_.size());
    for (int source = 0; source < group_.size(); ++source) {
      by_source[source] = sorted.counts[source * experts + expert];
    }
    const auto split = placement::SplitBySource(shares[expert], std::move(by_source));
    int64_t row = sorted.first_row[expert];
    for (size_t i = 0; i < split.size(); ++i) {
      const placement::Share& share = shares[expert][i];
      route.departures.push_back({share.rank, share.slot, {row, row + split[i][self]}});
      row += split[i][self];
      if (share.rank == self) route.arrivals[share.slot] = split[i];
    }
  }
  std::ranges::sort(route.departures, {}, [](const Route::Departure& departure) {
    return std::pair(departure.rank, departure.slot);
  });
  route.sorted = std::move(sorted);
  return route;
}

std::vector<at::Tensor> TokenDispatcher::ToExperts(const at::Tensor& rows,
                                                   const Route& route) const {
  const tracing::Span span("to experts");
  std::vector<at::Tensor> by_slot;
  for (const std::vector<int64_t>& by_source : route.arrivals) {
    const int64_t count = std::accumulate(by_source.begin(), by_source.end(), int64_t{0});
    by_slot.push_back(at::empty({count, rows.size(1)}, rows.options()));
  }
  group_.BatchSendRecv(TokenSide(rows, route), ExpertSide(by_slot, route));
  return by_slot;
}

at::Tensor TokenDispatcher::FromExperts(const std::vector<at::Tensor>& by_slot,
                                        const Route& route) const {
  const tracing::Span span("from experts");
  const at::Tensor& any = by_slot.front();
  at::Tensor rows = at::empty({route.sorted.token_of.numel(), any.size(1)}, any.options());
  rows.slice(0, route.sorted.first_row.back()).zero_();
  group_.BatchSendRecv(ExpertSide(by_slot, route), TokenSide(rows, route));
  return rows;
}

}  // namespace ballast::distributed
