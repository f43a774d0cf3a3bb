#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "layout/range.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// The tensor-parallel group, with the collectives of Megatron's `tensor_parallel.mappings`. None of
// them records a gradient. Between layers each rank holds the hidden states of all of a
// micro-batch's tokens, or under sequence parallelism those of one contiguous shard of the tokens.
// A default-constructed group has one rank, and communicates nothing.
class TensorParallelGroup {
 public:
  TensorParallelGroup() = default;
  TensorParallelGroup(const ProcessGroup& group, bool sequence_parallel)
      : group_(&group), sequence_shards_(sequence_parallel ? group.size() : 1) {}

  int size() const { return group_ != nullptr ? group_->size() : 1; }
  int index() const { return group_ != nullptr ? group_->index() : 0; }

  // This rank's shard of a dimension that tensor parallelism splits, such as heads or vocabulary.
  layout::Range Shard(int64_t total) const { return layout::EvenShard(total, size(), index()); }
  // The tokens whose hidden states this rank holds between layers.
  layout::Range SequenceShard(int64_t tokens) const {
    return layout::EvenShard(tokens, sequence_shards_, index() % sequence_shards_);
  }

  // The same group, for tensors that are not split by token.
  TensorParallelGroup WithoutSequenceParallel() const {
    return group_ != nullptr ? TensorParallelGroup(*group_, false) : *this;
  }

  // [local_tokens, ...] -> [tokens, ...]. Without sequence parallelism it returns its argument.
  at::Tensor AllGatherSequence(const at::Tensor& local) const;
  // Sums `partial` over the ranks, and overwrites it: [tokens, ...] -> [local_tokens, ...]. This is
  // a reduce-scatter under sequence parallelism, and otherwise an all-reduce.
  at::Tensor ReduceScatterOrAllReduce(at::Tensor partial) const;
  // Stacks the ranks' tensors: [...] -> [size(), ...].
  at::Tensor AllGather(const at::Tensor& local) const;

 private:
  const ProcessGroup* group_ = nullptr;
  int sequence_shards_ = 1;
};

}  // namespace ballast::distributed
