#include "worker/trainer/distributed/weight_gatherer.h"

#include <algorithm>
#include <optional>

namespace ballast::distributed {

WeightGatherer::WeightGatherer(const base::FlatBuffer& weights, BucketGathers& gathers,
                               GatherOptions options)
    : layout_(weights.layout()),
      weights_(weights),
      gathers_(gathers),
      overlap_(options.overlap),
      learning_(options.learn_order),
      order_(GatherOrder::DefinitionOrder(layout_.buckets)),
      states_(layout_.buckets.size(), State::kGathered),
      in_flight_(layout_.buckets.size()) {}

void WeightGatherer::Invalidate() {
  for (int bucket = 0; bucket < std::ssize(states_); ++bucket) {
    TORCH_CHECK(states_[bucket] != State::kInFlight,
                "Weights changed while they were being gathered");
    if (layout_.IsSharded(bucket) && !weights_.IsTransient(bucket)) states_[bucket] = State::kStale;
  }
}

void WeightGatherer::BeginForward() {
  if (!overlap_) GatherAll();
  // If a tied embedding is shared between stages, it is in the last bucket.
  const int tied = static_cast<int>(states_.size()) - 1;
  if (tied >= 0 && layout_.buckets[tied].replica_group == layout::ReplicaGroup::kEmbedding)
    Start(tied);
}

void WeightGatherer::WaitForBucket(int bucket) {
  // A bucket with nothing to gather is left out, or it would break the chain.
  const bool has_peers = layout_.buckets[bucket].ranks > 1;
  if (learning_ && has_peers && std::ranges::find(used_, bucket) == used_.end()) {
    used_.push_back(bucket);
  }
  if (states_[bucket] == State::kGathered) return;
  if (states_[bucket] == State::kStale && !order_.IsFirstInChain(bucket))
    gathers_.CountOutOfOrder();
  Start(bucket);
  Wait(bucket);
  if (const std::optional<int> next = order_.Next(bucket)) Start(*next);
}

void WeightGatherer::Finish() {
  GatherAll();
  if (learning_ && !used_.empty()) AdoptUseOrder();
}

void WeightGatherer::Start(int bucket) {
  if (states_[bucket] != State::kStale) return;
  states_[bucket] = State::kInFlight;
  in_flight_[bucket] = gathers_.Start(weights_, bucket);
}

void WeightGatherer::Wait(int bucket) {
  gathers_.Wait(in_flight_[bucket], bucket);
  states_[bucket] = State::kGathered;
}

void WeightGatherer::GatherAll() {
  const auto buckets = static_cast<int>(states_.size());
  for (int bucket = 0; bucket < buckets; ++bucket) Start(bucket);
  for (int bucket = 0; bucket < buckets; ++bucket) Wait(bucket);
}

// Every rank adopts the order that the first rank of its stage recorded.
void WeightGatherer::AdoptUseOrder() {
  const TreeGroup& stage = gathers_.communicator().stage();
  std::vector<int64_t> position(states_.size());  // It counts from 1, and 0 marks an unused bucket.
  for (size_t i = 0; stage.index() == 0 && i < used_.size(); ++i) {
    position[used_[i]] = static_cast<int64_t>(i) + 1;
  }
  stage.AllReduce(position);
  used_.assign(std::ranges::max(position), 0);
  for (int bucket = 0; std::cmp_less(bucket, position.size()); ++bucket) {
    if (position[bucket] > 0) used_[position[bucket] - 1] = bucket;
  }
  order_ = GatherOrder::UseOrder(used_, static_cast<int>(states_.size()));
  learning_ = false;
}

}  // namespace ballast::distributed
