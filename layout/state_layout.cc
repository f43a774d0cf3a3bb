#include "layout/state_layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <span>
#include <string>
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

// The name of a tensor's layer, or outside the layers that of its module, such as "embedding".
std::string BlockOf(const LocalTensor& tensor) {
  return tensor.layer >= 0 ? LayerName(tensor.layer) : tensor.name.substr(0, tensor.name.find('.'));
}

// Returns each bucket's range of `items`.
std::vector<Range> CutBuckets(const std::vector<BucketItem>& items,
                              const std::vector<LocalTensor>& tensors,
                              const LayoutOptions& options) {
  const auto closes_at = [&](int64_t i, int64_t filled) {
    const LocalTensor& tensor = tensors[items[i].tensors.front()];
    const bool is_full = options.bucket_elements > 0 && filled >= options.bucket_elements;
    if (!options.cuts_by_layer()) return is_full;
    return (is_full && !tensor.is_expert()) ||
           BlockOf(tensor) != BlockOf(tensors[items[i - 1].tensors.front()]);
  };
  std::vector<Range> buckets;
  int64_t end = std::ssize(items);
  int64_t filled = 0;
  for (int64_t i = end - 1; i >= 0; --i) {
    filled += items[i].elements;
    if (i == 0 || closes_at(i, filled)) {
      buckets.push_back({i, end});
      end = i;
      filled = 0;
    }
  }
  std::ranges::reverse(buckets);
  return buckets;
}

// A bucket before it is placed: the tensors of each of its segments.
struct BucketPlan {
  ReplicaGroup replica_group;
  std::vector<std::vector<int>> segments;
};

std::vector<BucketPlan> PlanBuckets(const std::vector<LocalTensor>& tensors,
                                    const LayoutOptions& options) {
  std::vector<BucketPlan> plans;
  for (const ReplicaGroup replica_group : kReplicaGroups) {
    const std::vector<BucketItem> items = BucketItemsOf(tensors, replica_group);
    for (const Range cut : CutBuckets(items, tensors, options)) {
      std::vector<std::vector<int>> segments(2);
      for (const BucketItem& item : std::span(items).subspan(cut.begin, cut.size())) {
        const int first = item.tensors.front();
        if (replica_group == ReplicaGroup::kExpert) {
          segments.push_back(item.tensors);
        } else {
          segments[options.muon && tensors[first].is_hidden_matrix() ? 1 : 0].push_back(first);
        }
      }
      std::erase(segments, std::vector<int>());
      plans.push_back({replica_group, std::move(segments)});
    }
  }
  return plans;
}

// Appends a segment to the layout's last bucket.
void AddSegment(const std::vector<int>& tensors, int64_t group_index, const LayoutOptions& options,
                StateLayout& layout) {
  Bucket& bucket = layout.buckets.back();
  Segment segment{.tensors = tensors,
                  .bucket = static_cast<int>(layout.buckets.size()) - 1,
                  .is_all_muon = options.muon};
  const int64_t begin = layout.elements;
  int64_t end = begin;
  for (const int index : tensors) {
    PlacedTensor& placed = layout.tensors[index];
    placed.range = {end, end + placed.tensor.size()};
    placed.segment = static_cast<int>(layout.segments.size());
    placed.bucket = segment.bucket;
    segment.is_all_muon = segment.is_all_muon && placed.tensor.is_hidden_matrix();
    bucket.layer = placed.tensor.layer;
    end = RoundUp(placed.range.end, kBlockElements);
  }
  const int64_t shard_size =
      RoundUp(CeilDiv(end - begin, bucket.ranks), std::lcm(kBlockElements, options.shard_multiple));
  segment.range = {begin, begin + shard_size * bucket.ranks};
  segment.shard = {begin + shard_size * group_index, begin + shard_size * (group_index + 1)};
  segment.owned = options.sharded ? segment.shard : segment.range;

  if (bucket.replica_group == ReplicaGroup::kExpert) layout.slot_elements = segment.range.size();
  layout.elements = segment.range.end;
  layout.owned_elements += segment.owned.size();
  bucket.segments.push_back(static_cast<int>(layout.segments.size()));
  layout.segments.push_back(std::move(segment));
}

// `local_experts` and `spare_slots` are those of each layer.
StateLayout PlaceBuckets(const std::vector<BucketPlan>& plans, std::vector<LocalTensor> tensors,
                         const RankGrid& grid, const LayoutOptions& options, int local_experts,
                         int spare_slots) {
  StateLayout layout;
  for (LocalTensor& tensor : tensors) layout.tensors.push_back({.tensor = std::move(tensor)});
  std::map<ReplicaGroup, std::vector<int>> ranks_by_group;
  for (const ReplicaGroup kind : kReplicaGroups) ranks_by_group[kind] = RanksOf(kind, grid);
  for (const BucketPlan& plan : plans) {
    const std::vector<int>& ranks = ranks_by_group[plan.replica_group];
    const int64_t index = std::ranges::lower_bound(ranks, grid.rank) - ranks.begin();
    Bucket& bucket = layout.buckets.emplace_back(Bucket{.replica_group = plan.replica_group,
                                                        .ranks = static_cast<int>(ranks.size()),
                                                        .range = {layout.elements, 0}});
    for (const std::vector<int>& segment : plan.segments) {
      AddSegment(segment, index, options, layout);
      if (layout.tensors[segment.back()].tensor.slot + 1 == std::max(1, local_experts))
        layout.elements += spare_slots * layout.slot_elements;
    }
    bucket.range.end = layout.elements;
    bucket.nominal_elements = bucket.range.size();
  }
  return layout;
}

void ChooseStorage(const LayoutOptions& options, std::vector<Bucket>& buckets) {
  const auto state_of = [](const Bucket& bucket) {
    return static_cast<double>(CeilDiv(bucket.nominal_elements, bucket.ranks));
  };
  double to_offload = 0;
  for (const Bucket& bucket : buckets) to_offload += state_of(bucket);
  to_offload *= options.offloaded_fraction;
  for (Bucket& bucket : buckets) {
    bucket.is_offloaded = to_offload > 0;
    to_offload -= state_of(bucket);
    if (bucket.replica_group == ReplicaGroup::kEmbedding) continue;
    if (options.shards_weights && bucket.ranks > 1) bucket.weights = Kept::kShard;
    if (options.shards_gradients && bucket.ranks > 1) bucket.gradients = Kept::kShard;
    if (options.releases_gradients) bucket.gradients = Kept::kNothing;
  }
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

Range StateLayout::KeptWeights(const Segment& segment) const {
  return buckets[segment.bucket].weights == Kept::kWhole ? segment.range : segment.shard;
}

int64_t StateLayout::KeptElements(Kept Bucket::* buffer) const {
  int64_t kept = 0;
  for (const Bucket& bucket : buckets) {
    if (bucket.*buffer == Kept::kWhole) kept += bucket.range.size();
    if (bucket.*buffer != Kept::kShard) continue;
    for (const int index : bucket.segments) kept += segments[index].shard.size();
  }
  return kept;
}

StateLayout LayOutState(const ModelShape& shape, const RankGrid& grid, const LayoutOptions& options,
                        int spare_slots) {
  std::vector<ModelChunk> chunks =
      ChunksOfStage(shape.layers, options.chunk_layers, grid.stages, grid.stage());
  const auto tensors_of = [&](const RankGrid& rank) {
    return TrainedTensors(LocalTensors(shape, rank, chunks), shape, grid.tensor_parallel);
  };
  // Tensor-parallel shards may differ in size, but all ranks of a stage need the same buckets. The
  // sizes on tensor-parallel rank 0 therefore decide the boundaries.
  const RankGrid first = grid.At(grid.rank - grid.tensor_index());
  std::vector<LocalTensor> tensors = tensors_of(first);
  const std::vector<BucketPlan> plans = PlanBuckets(tensors, options);
  const int local_experts = shape.experts / grid.expert_parallel;
  StateLayout layout =
      PlaceBuckets(plans, std::move(tensors), first, options, local_experts, spare_slots);
  if (grid.tensor_index() > 0) {
    const std::vector<Bucket> nominal = std::move(layout.buckets);
    layout = PlaceBuckets(plans, tensors_of(grid), grid, options, local_experts, spare_slots);
    for (size_t i = 0; i < nominal.size(); ++i)
      layout.buckets[i].nominal_elements = nominal[i].nominal_elements;
  }
  ChooseStorage(options, layout.buckets);
  layout.chunks = std::move(chunks);
  return layout;
}

}  // namespace ballast::layout
