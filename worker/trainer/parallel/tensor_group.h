#pragma once

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "worker/trainer/parallel/group.h"

namespace ballast::parallel {

// The ranks that share each layer, and how they hold the hidden states between layers: each all of
// a micro-batch's rows, or under sequence parallelism an equal run of them. For a rank that is
// alone, which a default one is, every call returns its argument.
class TensorGroup {
 public:
  TensorGroup() = default;
  TensorGroup(const Group& group, bool splits_sequence)
      : group_(&group), row_shares_(splits_sequence ? group.size() : 1) {}

  int size() const { return group_ != nullptr ? group_->size() : 1; }
  int index() const { return group_ != nullptr ? group_->index() : 0; }

  layout::Range Share(int64_t total) const { return layout::Share(total, size(), index()); }
  layout::Range OwnRows(int64_t tokens) const {
    return layout::Share(tokens, row_shares_, index() % row_shares_);
  }

  // The same ranks, for tensors of which each holds all rows.
  TensorGroup WithAllRows() const {
    return group_ != nullptr ? TensorGroup(*group_, false) : *this;
  }

  // From this rank's rows to all.
  at::Tensor AllRows(const at::Tensor& own) const;
  // This rank's rows of the sum, in rank order, of each member's `term`, which it overwrites.
  at::Tensor Sum(at::Tensor term) const;
  // Each member's tensor, along a new first dimension.
  at::Tensor Stack(const at::Tensor& own) const;

 private:
  const Group* group_ = nullptr;
  int row_shares_ = 1;
};

}  // namespace ballast::parallel
