#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>

#include "layout/context_split.h"
#include "layout/range.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

// The context-parallel group. Each rank holds one equal run of a micro-batch's tokens, its shard.
// No call records a gradient. A default-constructed group has one rank, and communicates nothing.
class ContextParallelGroup {
 public:
  ContextParallelGroup() = default;
  explicit ContextParallelGroup(const ProcessGroup& group) : group_(&group) {}

  int size() const { return group_ != nullptr ? group_->size() : 1; }
  int index() const { return group_ != nullptr ? group_->index() : 0; }
  layout::Range Shard(int64_t tokens) const { return layout::EvenShard(tokens, size(), index()); }

  // Joins the ranks' tensors: [rows, ...] -> [size() * rows, ...].
  at::Tensor AllGather(const at::Tensor& local) const;

  // An all-to-all from all heads of each rank's shard, [tokens / cp, heads, head_dim], to each
  // rank's own entry of `shares`.
  at::Tensor ToShares(const at::Tensor& shard,
                      std::span<const layout::AttentionShare> shares) const;
  // The way back, to a shard of `rows` tokens. Where shares overlap it sums them in rank order, in
  // fp32, so it is the backward pass of the call above.
  at::Tensor ToShards(const at::Tensor& share, std::span<const layout::AttentionShare> shares,
                      int64_t rows) const;

 private:
  const ProcessGroup* group_ = nullptr;
};

}  // namespace ballast::distributed
