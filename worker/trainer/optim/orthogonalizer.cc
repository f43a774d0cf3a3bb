#include "worker/trainer/optim/orthogonalizer.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/muon.h"

namespace ballast::optim {

using layout::MuonMatrix;

Orthogonalizer::Orthogonalizer(const base::FlatBuffer& gradients, const MuonConfig& config,
                               distributed::Communicator& communicator)
    : gradients_(gradients),
      layout_(gradients.layout()),
      config_(config),
      communicator_(communicator),
      tensor_group_(communicator.tensor_parallel(), /*sequence_parallel=*/false),
      by_bucket_(layout_.buckets.size()) {
  for (const layout::PlacedTensor& placed : layout_.tensors) {
    if (!placed.tensor.is_hidden_matrix()) continue;
    for (const MuonMatrix& matrix : layout::MuonMatrices(placed, config.splits_qkv))
      by_bucket_[placed.bucket].push_back(matrix);
  }
}

void Orthogonalizer::Run(std::span<const int> buckets) const {
  std::map<layout::ReplicaGroup, std::vector<const MuonMatrix*>> by_group;
  for (const int bucket : buckets) {
    for (const MuonMatrix& matrix : by_bucket_[bucket])
      by_group[layout_.buckets[bucket].replica_group].push_back(&matrix);
  }
  for (auto& [kind, matrices] : by_group) {
    // A round lasts as long as its largest matrix.
    std::ranges::stable_sort(matrices, std::greater(), [](const MuonMatrix* matrix) {
      return matrix->rows * matrix->columns;
    });
    const distributed::ProcessGroup& group = communicator_.replica_group(kind);
    for (Matrices left = matrices; !left.empty();) {
      const size_t count = std::min<size_t>(left.size(), group.size());
      RunRound(left.first(count), group);
      left = left.subspan(count);
    }
  }
}

void Orthogonalizer::RunRound(Matrices matrices, const distributed::ProcessGroup& group) const {
  const auto in_buffer = [&](const MuonMatrix& matrix) {
    return gradients_.KeptView(layout_.segments[matrix.placed->segment],
                               OwnedBy(group.index(), matrix));
  };
  if (group.size() == 1) return UpdateShard(*matrices.front(), in_buffer(*matrices.front()));

  std::vector<distributed::Transfer> parts;  // This rank's of each matrix.
  for (int member = 0; member < std::ssize(matrices); ++member) {
    if (!OwnedBy(group.index(), *matrices[member]).empty())
      parts.push_back({member, in_buffer(*matrices[member])});
  }
  const MuonMatrix* const own =
      group.index() < std::ssize(matrices) ? matrices[group.index()] : nullptr;
  const at::Tensor shard = at::empty({own != nullptr ? own->flat.size() : 0}, gradients_.options());
  std::vector<distributed::Transfer> collected;  // Each member's part of this rank's matrix.
  for (int member = 0; own != nullptr && member < group.size(); ++member) {
    const layout::Range range = OwnedBy(member, *own);
    if (!range.empty())
      collected.push_back({member, shard.narrow(0, range.begin - own->flat.begin, range.size())});
  }
  const auto exchange = [&](const auto& sends, const auto& receives) {
    communicator_.comm_stream().Push([&] { group.BatchSendRecv(sends, receives); }).Wait();
  };
  // Without the distributed optimizer, every member has every direction already.
  if (layout_.IsSharded(matrices.front()->placed->bucket)) {
    exchange(parts, collected);
  } else if (own != nullptr) {
    shard.copy_(in_buffer(*own));
  }
  if (own != nullptr) UpdateShard(*own, shard);
  exchange(collected, parts);
}

void Orthogonalizer::UpdateShard(const MuonMatrix& matrix, const at::Tensor& shard) const {
  const layout::TensorSplit split = matrix.placed->tensor.split;
  if (tensor_group_.size() == 1 || (split != layout::TensorSplit::kColumnParallel &&
                                    split != layout::TensorSplit::kRowParallel)) {
    const at::Tensor whole = shard.view({matrix.rows, matrix.columns});
    whole.copy_(kernels::Orthogonalized(whole, config_));
    return;
  }
  // Calls `visit` with each subtensor, as a view of `whole` and as one of the shard.
  const auto for_each_part = [&](const at::Tensor& whole, const auto& visit) {
    int64_t first_row = 0;
    int64_t first = 0;
    for (const layout::Subtensor& part : matrix.subtensors) {
      const at::Tensor place = whole.narrow(0, first_row + part.rows.begin, part.rows.size())
                                   .narrow(1, part.columns.begin, part.columns.size());
      visit(place, shard.narrow(0, first, part.size()).view(place.sizes()));
      first_row += part.logical_rows;
      first += part.size();
    }
  };
  // The shards may be uneven, and a sum with zeros joins them exactly.
  at::Tensor whole = at::zeros({matrix.rows, matrix.columns}, shard.options());
  for_each_part(whole, [](const at::Tensor& place, const at::Tensor& part) { place.copy_(part); });
  whole = tensor_group_.ReduceScatterOrAllReduce(std::move(whole));
  for_each_part(kernels::Orthogonalized(whole, config_),
                [](const at::Tensor& place, const at::Tensor& part) { part.copy_(place); });
}

layout::Range Orthogonalizer::OwnedBy(int member, const MuonMatrix& matrix) const {
  if (!layout_.IsSharded(matrix.placed->bucket)) return matrix.flat;
  const layout::Segment& segment = layout_.segments[matrix.placed->segment];
  const int64_t begin = segment.range.begin + member * segment.shard.size();
  return layout::Intersect(matrix.flat, {begin, begin + segment.shard.size()});
}

}  // namespace ballast::optim
