#include "worker/trainer/distributed/context_parallel_group.h"

#include <utility>
#include <vector>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {

namespace {

// The tokens that a shard and a share have in common, as rows of each.
struct CommonRows {
  layout::Range in_shard;
  layout::Range in_share;
};

std::vector<CommonRows> CommonRowsOf(int rank, int64_t rows, const layout::AttentionShare& share) {
  const layout::Range shard{rank * rows, (rank + 1) * rows};
  std::vector<CommonRows> common;
  int64_t row = 0;
  for (const layout::Range run : share.tokens) {
    const layout::Range both = layout::Intersect(run, shard);
    const int64_t shift = std::exchange(row, row + run.size()) - run.begin;
    if (both.empty()) continue;
    const CommonRows next{{both.begin - shard.begin, both.end - shard.begin},
                          {both.begin + shift, both.end + shift}};
    if (!common.empty() && common.back().in_shard.end == next.in_shard.begin &&
        common.back().in_share.end == next.in_share.begin) {
      common.back().in_shard.end = next.in_shard.end;
      common.back().in_share.end = next.in_share.end;
    } else {
      common.push_back(next);
    }
  }
  return common;
}

// A transfer for each of the share's runs of rows that lies in some rank's shard.
std::vector<Transfer> TransfersOfShare(const at::Tensor& tensor,
                                       const layout::AttentionShare& share, int ranks,
                                       int64_t rows) {
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < ranks; ++peer) {
    for (const auto [in_shard, in_share] : CommonRowsOf(peer, rows, share))
      transfers.push_back({peer, tensor.narrow(0, in_share.begin, in_share.size())});
  }
  return transfers;
}

// The same transfers at their other end. Each is a view of `shard` that need not be contiguous.
std::vector<Transfer> TransfersOfShard(const at::Tensor& shard, int rank,
                                       std::span<const layout::AttentionShare> shares) {
  std::vector<Transfer> transfers;
  for (int peer = 0; const layout::AttentionShare& share : shares) {
    const at::Tensor heads = shard.narrow(1, share.heads.begin, share.heads.size());
    for (const auto [in_shard, in_share] : CommonRowsOf(rank, shard.size(0), share))
      transfers.push_back({peer, heads.narrow(0, in_shard.begin, in_shard.size())});
    ++peer;
  }
  return transfers;
}

}  // namespace

at::Tensor ContextParallelGroup::AllGather(const at::Tensor& local) const {
  if (size() == 1) return local;
  std::vector<int64_t> sizes = local.sizes().vec();
  sizes.insert(sizes.begin(), size());
  const at::Tensor all = at::empty(sizes, local.options());
  all[index()].copy_(local);
  group_->AllGather({all});
  return all.flatten(0, 1);
}

at::Tensor ContextParallelGroup::ToShares(const at::Tensor& shard,
                                          std::span<const layout::AttentionShare> shares) const {
  const tracing::Span span("to heads");
  const layout::AttentionShare& own = shares[index()];
  at::Tensor share = at::empty({own.rows(), own.heads.size(), shard.size(2)}, shard.options());
  std::vector<Transfer> sends = TransfersOfShard(shard, index(), shares);
  for (Transfer& send : sends) send.tensor = send.tensor.contiguous();
  group_->BatchSendRecv(sends, TransfersOfShare(share, own, size(), shard.size(0)));
  return share;
}

at::Tensor ContextParallelGroup::ToShards(const at::Tensor& share,
                                          std::span<const layout::AttentionShare> shares,
                                          int64_t rows) const {
  const tracing::Span span("from heads");
  const std::vector<int64_t> sizes = {rows, shares.back().heads.end, share.size(2)};
  int64_t arriving = 0;
  for (const layout::AttentionShare& other : shares) {
    for (const CommonRows common : CommonRowsOf(index(), rows, other))
      arriving += common.in_shard.size() * other.heads.size();
  }
  const bool sums = arriving > sizes[0] * sizes[1];
  const at::Tensor shard = sums ? at::zeros(sizes, share.options().dtype(at::kFloat))
                                : at::empty(sizes, share.options());
  const std::vector<Transfer> places = TransfersOfShard(shard, index(), shares);
  std::vector<Transfer> receives = places;
  for (Transfer& receive : receives)
    receive.tensor = at::empty(receive.tensor.sizes(), share.options());
  group_->BatchSendRecv(TransfersOfShare(share, shares[index()], size(), rows), receives);
  for (size_t i = 0; i < places.size(); ++i)
    sums ? places[i].tensor.add_(receives[i].tensor) : places[i].tensor.copy_(receives[i].tensor);
  return shard.type_as(share);
}

}  // namespace ballast::distributed
