#include "worker/trainer/model/moe/token_dispatcher.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::model {
namespace {

using distributed::Transfer;

// This and `TransfersOfExperts` both list the transfers between two ranks in slot order, so that
// each send matches its receive.
std::vector<Transfer> TransfersOfTokens(const at::Tensor& rows, const DispatchPlan& plan) {
  std::vector<Transfer> transfers;
  transfers.reserve(plan.sends.size());
  for (const DispatchPlan::Send& send : plan.sends) {
    transfers.push_back({send.rank, rows.slice(0, send.rows.begin, send.rows.end)});
  }
  return transfers;
}

std::vector<Transfer> TransfersOfExperts(const std::vector<at::Tensor>& by_slot,
                                         const DispatchPlan& plan) {
  std::vector<Transfer> transfers;
  for (size_t slot = 0; slot < by_slot.size(); ++slot) {
    int64_t begin = 0;
    for (int source = 0; const int64_t count : plan.receive_counts[slot]) {
      transfers.push_back({source++, by_slot[slot].narrow(0, begin, count)});
      begin += count;
    }
  }
  return transfers;
}

}  // namespace

TokenPermutation TokenDispatcher::Permute(const at::Tensor& choices) const {
  const tracing::Span span("sort by expert");
  // This synchronizes with the device, because the host needs the counts to size the experts'
  // inputs.
  const at::Tensor on_host = choices.cpu().contiguous();
  const std::span chosen(on_host.const_data_ptr<int64_t>(), on_host.numel());
  const size_t experts = placement_.slots();
  std::vector<int64_t> local_counts(experts + 1);
  for (const int64_t expert : chosen) ++local_counts[expert];
  local_counts.pop_back();
  std::vector<int64_t> first_row(experts + 1);
  std::partial_sum(local_counts.begin(), local_counts.end(), first_row.begin() + 1);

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
  TokenPermutation permutation{base::ToDevice(row_of, choices.device()),
                               base::ToDevice(token_of, choices.device()), std::move(first_row),
                               group_.AllGatherValues(local_counts), std::vector<int64_t>(experts)};
  for (size_t i = 0; i < permutation.counts.size(); ++i)
    permutation.totals[i % experts] += permutation.counts[i];
  return permutation;
}

DispatchPlan TokenDispatcher::PlanDispatch(TokenPermutation permutation,
                                           const placement::ReplicaMap& replicas) const {
  const int self = group_.index();
  const size_t experts = placement_.slots();
  const auto shares = placement::ShareTokens(permutation.totals, placement_, replicas);
  DispatchPlan plan;
  plan.receive_counts.resize(placement_.slots_per_rank() +
                             (replicas.empty() ? 0 : replicas[self].size()));
  for (size_t expert = 0; expert < experts; ++expert) {
    std::vector<int64_t> by_source(group_.size());
    for (int source = 0; source < group_.size(); ++source) {
      by_source[source] = permutation.counts[source * experts + expert];
    }
    const auto split = placement::SplitBySource(shares[expert], std::move(by_source));
    int64_t row = permutation.first_row[expert];
    for (size_t i = 0; i < split.size(); ++i) {
      const placement::TokenShare& share = shares[expert][i];
      plan.sends.push_back({share.rank, share.slot, {row, row + split[i][self]}});
      row += split[i][self];
      if (share.rank == self) plan.receive_counts[share.slot] = split[i];
    }
  }
  std::ranges::sort(plan.sends, {},
                    [](const DispatchPlan::Send& send) { return std::pair(send.rank, send.slot); });
  plan.permutation = std::move(permutation);
  return plan;
}

std::vector<at::Tensor> TokenDispatcher::DispatchAllToAll(const at::Tensor& rows,
                                                          const DispatchPlan& plan) const {
  const tracing::Span span("to experts");
  std::vector<at::Tensor> by_slot;
  for (const std::vector<int64_t>& by_source : plan.receive_counts) {
    const int64_t count = std::accumulate(by_source.begin(), by_source.end(), int64_t{0});
    by_slot.push_back(at::empty({count, rows.size(1)}, rows.options()));
  }
  group_.BatchSendRecv(TransfersOfTokens(rows, plan), TransfersOfExperts(by_slot, plan));
  return by_slot;
}

at::Tensor TokenDispatcher::CombineAllToAll(const std::vector<at::Tensor>& by_slot,
                                            const DispatchPlan& plan) const {
  const tracing::Span span("from experts");
  const at::Tensor& any = by_slot.front();
  at::Tensor rows = at::empty({plan.permutation.token_of.numel(), any.size(1)}, any.options());
  rows.slice(0, plan.permutation.first_row.back()).zero_();
  group_.BatchSendRecv(TransfersOfExperts(by_slot, plan), TransfersOfTokens(rows, plan));
  return rows;
}

}  // namespace ballast::model
