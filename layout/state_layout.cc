#include "layout/state_layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "layout/adapters.h"

namespace ballast::layout {
namespace {

// One dense tensor, or all the tensors of one expert. No bucket boundary may fall inside it.
struct BucketItem {
  std::vector<int> tensors;
  int64_t elements = 0;
};

std::vector<BucketItem> BucketItemsOf(const std::vector<LocalTensor>& tensors,
                                      ReplicaGroup replica_group) {
  std::vector<BucketItem> items;
  const LocalTensor* previous = nullptr;
  for (int i = 0; std::cmp_less(i, tensors.size()); ++i) {
    const LocalTensor& tensor = tensors[i];
    if (tensor.replica_group != replica_group) continue;
    const bool same_expert = previous != nullptr && tensor.is_expert() &&
                             previous->layer == tensor.layer && previous->slot == tensor.slot;
    if (!same_expert) items.emplace_back();
    items.back().tensors.push_back(i);
    items.back().elements += tensor.size();
    previous = &tensor;
  }
  return items;
}

// Returns each bucket's range of `items`.
std::vector<Range> CutBuckets(const std::vector<BucketItem>& items, int64_t bucket_elements) {
  std::vector<Range> buckets;
  int64_t end = std::ssize(items);
  int64_t filled = 0;
  for (int64_t i = end - 1; i >= 0; --i) {
    filled += items[i].elements;
    if (i == 0 || (bucket_elements > 0 && filled >= bucket_elements)) {
      buckets.push_back({i, end});
      end = i;
      filled = 0;
    }
  }
  std::ranges::reverse(buckets);
  return buckets;
}

// Appends a segment to the layout's last bucket.
void AddSegment(std::vector<int> tensors, int64_t group_size, int64_t group_index,
                const LayoutOptions& options, StateLayout& layout) {
  Bucket& bucket = layout.buckets.back();
  const int64_t begin = layout.elements;
  int64_t end = begin;
  for (const int index : tensors) {
    PlacedTensor& placed = layout.tensors[index];
    placed.range = {end, end + placed.tensor.size()};
    placed.segment = static_cast<int>(layout.segments.size());
    placed.bucket = static_cast<int>(layout.buckets.size()) - 1;
    end = RoundUp(placed.range.end, kBlockElements);
  }
  const int64_t shard_size =
      RoundUp(CeilDiv(end - begin, group_size), std::lcm(kBlockElements, options.shard_multiple));
  const Range range{begin, begin + shard_size * group_size};
  const Range shard{begin + shard_size * group_index, begin + shard_size * (group_index + 1)};
  const Range owned = options.sharded ? shard : range;

  bucket.segments.push_back(static_cast<int>(layout.segments.size()));
  layout.segments.push_back({range, shard, owned, layout.owned_elements, std::move(tensors)});
  if (bucket.replica_group == ReplicaGroup::kExpert) layout.slot_elements = range.size();
  layout.elements = range.end;
  layout.owned_elements += owned.size();
}

}  // namespace

bool StateLayout::HasLayer(int layer) const {
  return std::ranges::any_of(
      chunks, [layer](const ModelChunk& chunk) { return chunk.layers.Contains(layer); });
}

bool StateLayout::IsSharded(int bucket) const {
  const Segment& any = segments[buckets[bucket].segments.front()];
  return any.owned != any.range;
}

StateLayout LayOutState(const ModelShape& shape, const RankGrid& grid, const LayoutOptions& options,
                        int spare_slots) {
  StateLayout layout;
  layout.chunks = ChunksOfStage(shape.layers, options.chunk_layers, grid.stages, grid.stage());
  // Tensor-parallel shards may differ in size, but all ranks of a stage need the same buckets. The
  // sizes on tensor-parallel rank 0 therefore decide the boundaries.
  const auto tensors_of = [&](const RankGrid& rank) {
    return TrainedTensors(LocalTensors(shape, rank, layout.chunks), shape, grid.tensor_parallel);
  };
  std::vector<LocalTensor> tensors = tensors_of(grid.At(grid.rank - grid.tensor_index()));
  std::map<ReplicaGroup, std::vector<BucketItem>> items_by_group;
  for (const ReplicaGroup replica_group : kReplicaGroups)
    items_by_group[replica_group] = BucketItemsOf(tensors, replica_group);
  if (grid.tensor_index() > 0) tensors = tensors_of(grid);
  for (LocalTensor& tensor : tensors) layout.tensors.push_back({.tensor = std::move(tensor)});

  for (const auto& [replica_group, items] : items_by_group) {
    const std::vector<int> ranks = RanksOf(replica_group, grid);
    const int64_t index = std::ranges::find(ranks, grid.rank) - ranks.begin();
    for (const Range cut : CutBuckets(items, options.bucket_elements)) {
      layout.buckets.push_back({.replica_group = replica_group});
      std::vector<int> members;
      for (int64_t i = cut.begin; i < cut.end; ++i) {
        members.insert(members.end(), items[i].tensors.begin(), items[i].tensors.end());
        if (replica_group == ReplicaGroup::kExpert || i + 1 == cut.end) {
          AddSegment(std::exchange(members, {}), std::ssize(ranks), index, options, layout);
        }
        const LocalTensor& last = layout.tensors[items[i].tensors.back()].tensor;
        if (last.is_expert() && last.slot + 1 == shape.experts / grid.expert_parallel) {
          layout.elements += spare_slots * layout.slot_elements;
        }
      }
    }
  }
  return layout;
}

}  // namespace ballast::layout
