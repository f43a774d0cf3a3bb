#pragma once

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// The ranks that share each layer, and how they hold the hidden states between layers: each all of
// a micro-batch's rows, or under sequence parallelism an equal run of them. For a rank that is
// alone, which a default one is, every call returns its argument.
class TensorParallelGroup {
 public:
  TensorParallelGroup() = default;
  TensorParallelGroup(const ProcessGroup& group, bool sequence_parallel)
      : group_(&group), row_shares_(sequence_parallel ? group.size() : 1) {}

  int size() const { return group_ != nullptr ? group_->size() : 1; }
  int index() const { return group_ != nullptr ? group_->index() : 0; }

  layout::Range Shard(int64_t total) const { return layout::EvenShard(total, size(), index()); }
  layout::Range SequenceShard(int64_t tokens) const {
    return layout::EvenShard(tokens, row_shares_, index() % row_shares_);
  }

  // The same ranks, for tensors of which each holds all rows.
  TensorParallelGroup WithoutSequenceParallel() const {
    return group_ != nullptr ? TensorParallelGroup(*group_, false) : *this;
  }

  // From this rank's rows to all.
  at::Tensor AllGatherSequence(const at::Tensor& own) const;
  // This rank's rows of the sum, in rank order, of each member's `term`, which it overwrites.
  at::Tensor ReduceScatterOrAllReduce(at::Tensor term) const;
  // Each member's tensor, along a new first dimension.
  at::Tensor AllGather(const at::Tensor& own) const;

 private:
  const ProcessGroup* group_ = nullptr;
  int row_shares_ = 1;
};

}  // namespace ballast::distributed
