#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// Collectives of small host values over many ranks, such as a step's totals. The ranks form a
// binary tree whose root is member 0, so each has at most three peers however many there are. All
// members make the same calls in the same order, from one thread at a time. A default-constructed
// group has one rank.
class TreeGroup {
 public:
  // Forms the group of a parent and its child, which are given by their indices.
  using NewLink = std::function<ProcessGroup(int parent, int child)>;

  TreeGroup() = default;
  TreeGroup(int index, int size, const NewLink& new_link);

  int index() const { return index_; }
  int size() const { return size_; }

  // Sums the members' integers in place, like `all_reduce`. It is also a barrier.
  void AllReduce(std::vector<int64_t>& values) const;

  // Folds the members' texts in rank order: `combine` gets those of two adjacent runs of ranks.
  // Only the root's result is of all members.
  std::string Reduce(std::string text,
                     const std::function<void(std::string&, const std::string&)>& combine) const;
  // Returns the root's `text` on every member.
  std::string Broadcast(std::string text) const;

  // On the root, returns all members' values in rank order. All must pass equally many.
  template <typename Value>
  std::vector<Value> GatherValues(std::vector<Value> values) const {
    const size_t count = values.size();
    values.resize(count * subtree_size_);
    GatherBytes(std::as_writable_bytes(std::span(values)));
    if (index_ > 0) values.clear();
    return values;
  }
  // Gives every member the root's values. All must pass equally many.
  template <typename Value>
  void BroadcastValues(std::vector<Value>& values) const {
    BroadcastBytes(std::as_writable_bytes(std::span(values)));
  }
  // What this moves grows with the group, so it is not for every step.
  template <typename Value>
  std::vector<Value> AllGatherValues(const std::vector<Value>& own) const {
    std::vector<Value> all = GatherValues(own);
    all.resize(own.size() * size_);
    BroadcastValues(all);
    return all;
  }

 private:
  struct Child {
    ProcessGroup link;
    int subtree_size = 0;
  };

  // `bytes` has an equal part for each rank of this one's subtree, of which the first is filled.
  void GatherBytes(std::span<std::byte> bytes) const;
  void BroadcastBytes(std::span<std::byte> bytes) const;

  int index_ = 0;
  int size_ = 1;
  int subtree_size_ = 1;  // A subtree is a run of ranks that starts with its own root.
  ProcessGroup parent_;
  std::vector<Child> children_;
};

}  // namespace ballast::distributed
