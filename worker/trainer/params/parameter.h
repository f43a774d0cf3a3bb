#pragma once

#include <functional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/tensors.h"

namespace ballast::params {

// The hooks of Megatron's DistributedDataParallel and of FSDP. They let weight all-gathers and
// gradient reductions overlap the passes, and give transient buckets their memory. Any may be
// empty.
struct BucketHooks {
  using Hook = std::function<void(int bucket)>;

  Hook before_use;       // A weight in the bucket is about to be read.
  Hook after_use;        // That use is over. It must not throw.
  Hook before_gradient;  // A gradient in the bucket is about to be added to.
  Hook gradient_done;    // That gradient is complete.
};

// One local tensor's views into the flat weight and gradient buffers. A default-constructed one
// stands for an absent parameter, such as a bias: its tensors are undefined and its calls do
// nothing.
class Parameter {
 public:
  Parameter() = default;
  Parameter(at::Tensor weight, at::Tensor gradient, int bucket, const BucketHooks* hooks,
            layout::TensorSplit split, bool has_redundant_gradient);

  explicit operator bool() const { return weight_.defined(); }

  layout::TensorSplit split() const { return split_; }

  // A pass may read it only while it is in a `WeightsInUse`.
  const at::Tensor& weight() const { return weight_; }
  // A frozen parameter has no gradient.
  bool is_trained() const { return gradient_.defined(); }
  // Returns the gradient, ready to be added to. All ranks of a stage must open theirs in the same
  // order, whether or not they have anything to add.
  const at::Tensor& OpenGradient() const;
  // A layer calls this once in each backward pass, after its last addition to the gradient and its
  // last use of the weight, which the optimizer may then update.
  void GradientDone() const;

 private:
  friend class WeightsInUse;

  void Call(BucketHooks::Hook BucketHooks::* hook) const;

  at::Tensor weight_;
  at::Tensor gradient_;
  int bucket_ = 0;
  const BucketHooks* hooks_ = nullptr;
  layout::TensorSplit split_ = layout::TensorSplit::kReplicated;
  // Tensor-parallel rank 0 computes the same gradient, so this rank zeroes its own before the sum.
  bool has_redundant_gradient_ = false;
};

// Waits for some parameters' all-gathers, in their order, and keeps their weights whole for as long
// as it exists. All ranks of a stage must use their parameters in the same order.
class WeightsInUse {
 public:
  // The parameters must outlive it.
  explicit WeightsInUse(std::vector<const Parameter*> parameters);
  WeightsInUse(const WeightsInUse&) = delete;
  WeightsInUse& operator=(const WeightsInUse&) = delete;
  ~WeightsInUse();

 private:
  std::vector<const Parameter*> parameters_;
};

}  // namespace ballast::params
