#include "worker/trainer/distributed/sharded_weights.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace ballast::distributed {

int ShardedWeights::Add(base::FlatBuffer& weights) {
  const auto first = static_cast<int>(entries_.size());
  for (int bucket = 0; bucket < std::ssize(weights.layout().buckets); ++bucket)
    entries_.push_back({.weights = &weights, .bucket = bucket});
  return first;
}

void ShardedWeights::BeginPass(Pass pass, std::optional<Pass> next) {
  history_.BeginPass(pass, next);
  is_backward_ = pass.kind == Pass::Kind::kBackward;
  pass_began_ = clock_;
  for (const int id : whole_) entries_[id].awaits_use = false;
  if (learn_order_) Prefetch(history_.Upcoming());
}

void ShardedWeights::BeginUse(int id) {
  Entry& entry = entries_[id];
  const bool is_first_use = std::exchange(entry.last_use, ++clock_) <= pass_began_;
  ++entry.uses;
  // Nothing can have prefetched a step's first bucket.
  if (!IsWhole(id) && !whole_.empty()) gathers_.CountOutOfOrder();
  Gather(id, std::vector<bool>(entries_.size()));
  entry.awaits_use = false;
  const bool has_moved_on = history_.Record(id);
  if (learn_order_ && history_.knows_pass()) {
    if (has_moved_on) Prefetch(history_.Upcoming());
  } else if (is_first_use) {
    Prefetch(UpcomingByDefinition(id));
  }
  gathers_.Wait(entry.gather, entry.bucket);
}

void ShardedWeights::ReleaseAll() {
  history_.EndPass();
  while (!whole_.empty()) Release(whole_.front());
}

std::vector<int> ShardedWeights::UpcomingByDefinition(int id) const {
  const Entry& entry = entries_[id];
  const layout::Bucket& bucket = entry.layout();
  std::vector<int> upcoming;
  for (const int other : whole_) {
    const bool shares_layer = bucket.layer >= 0 && entries_[other].layout().layer == bucket.layer;
    if (shares_layer || entries_[other].awaits_use) upcoming.push_back(other);
  }
  const int next = is_backward_ ? id - 1 : id + 1;
  if (next < 0 || next == std::ssize(entries_) || entries_[next].weights != entry.weights)
    return upcoming;
  // The embeddings' backward pass reads no weight.
  const layout::Bucket& neighbour = entries_[next].layout();
  if (neighbour.replica_group == bucket.replica_group && (!is_backward_ || neighbour.layer >= 0))
    upcoming.push_back(next);
  return upcoming;
}

void ShardedWeights::Prefetch(const std::vector<int>& upcoming) {
  std::vector<bool> wanted(entries_.size());
  int64_t elements = 0;
  for (const int id : whole_) {
    wanted[id] = entries_[id].uses > 0;
    if (wanted[id]) elements += entries_[id].layout().nominal_elements;
  }
  std::vector<int> fitting;
  for (const int id : upcoming) {
    if (wanted[id]) continue;
    elements += entries_[id].layout().nominal_elements;
    if (elements > window_) break;
    wanted[id] = true;
    fitting.push_back(id);
  }
  for (const int id : fitting) Gather(id, wanted);
}

void ShardedWeights::Gather(int id, const std::vector<bool>& wanted) {
  if (IsWhole(id)) return;
  Entry& entry = entries_[id];
  const auto is_needed = [&](int other) { return entries_[other].uses > 0 || wanted[other]; };
  const auto worth = [&](int other) {
    return std::tuple(is_needed(other), entries_[other].awaits_use, entries_[other].last_use);
  };
  while (!whole_.empty() && whole_elements_ + entry.layout().nominal_elements > window_) {
    const int least = std::ranges::min(whole_, {}, worth);
    if (is_needed(least)) break;
    Release(least);
  }
  entry.weights->Acquire(entry.bucket);
  entry.weights->CopyFromShard(entry.bucket);
  entry.gather = gathers_.Start(*entry.weights, entry.bucket);
  entry.awaits_use = true;
  whole_.push_back(id);
  whole_elements_ += entry.layout().nominal_elements;
}

void ShardedWeights::Release(int id) {
  Entry& entry = entries_[id];
  gathers_.Wait(entry.gather, entry.bucket);
  entry.weights->Release(entry.bucket);
  std::erase(whole_, id);
  whole_elements_ -= entry.layout().nominal_elements;
}

bool ShardedWeights::IsWhole(int id) const { return std::ranges::find(whole_, id) != whole_.end(); }

}  // namespace ballast::distributed
