#include "worker/trainer/distributed/weight_gatherer.h"

#include <algorithm>
#include <optional>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/distributed/buckets.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

WeightGatherer::WeightGatherer(const layout::StateLayout& layout, at::Tensor weights,
                               Communicator& communicator, GatherOptions options)
    : layout_(layout),
      weights_(std::move(weights)),
      communicator_(communicator),
      overlap_(options.overlap),
      learning_(options.learn_order),
      order_(GatherOrder::DefinitionOrder(layout.buckets)),
      states_(layout.buckets.size(), State::kGathered),
      gathers_(layout.buckets.size()) {}

void WeightGatherer::Invalidate() {
  for (size_t i = 0; i < states_.size(); ++i) {
    TORCH_CHECK(states_[i] != State::kInFlight, "Weights changed while they were being gathered");
    if (layout_.IsSharded(static_cast<int>(i))) states_[i] = State::kStale;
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
  const bool has_peers =
      communicator_.replica_group(layout_.buckets[bucket].replica_group).size() > 1;
  if (learning_ && has_peers && std::ranges::find(used_, bucket) == used_.end()) {
    used_.push_back(bucket);
  }
  if (states_[bucket] == State::kGathered) return;
  if (states_[bucket] == State::kStale && !order_.IsFirstInChain(bucket)) ++stats_.out_of_order;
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
  gathers_[bucket] = communicator_.comm_stream().Push([this, bucket] {
    const tracing::Span span("gather", {"bucket", bucket});
    const ProcessGroup& group = communicator_.replica_group(layout_.buckets[bucket].replica_group);
    group.AllGather(SegmentsOfBucket(layout_, bucket, weights_));
  });
}

void WeightGatherer::Wait(int bucket) {
  if (states_[bucket] != State::kInFlight) return;
  const tracing::Span span("wait for weights", {"bucket", bucket});
  const base::Moment waiting = base::Moment::Now();
  gathers_[bucket].Wait();
  stats_.waited.Add(waiting);
  states_[bucket] = State::kGathered;
}

void WeightGatherer::GatherAll() {
  const auto buckets = static_cast<int>(states_.size());
  for (int bucket = 0; bucket < buckets; ++bucket) Start(bucket);
  for (int bucket = 0; bucket < buckets; ++bucket) Wait(bucket);
}

// Every rank adopts the order that the first rank of its stage recorded.
void WeightGatherer::AdoptUseOrder() {
  const TreeGroup& stage = communicator_.stage();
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
