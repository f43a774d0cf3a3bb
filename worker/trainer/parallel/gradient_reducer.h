#pragma once

#include <ATen/core/Tensor.h>

#include <future>
#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/parallel/communicator.h"

namespace ballast::parallel {

// Sums each bucket's gradients over the ranks that hold the same tensors.
// Every rank must finish its tensors in the same order.
class GradientReducer {
 public:
  // With `experts_are_lent`, each expert is done once more, when its copies' gradients are back.
  GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                  Communicator& communicator, bool overlap, bool experts_are_lent);

  // The step's last micro-batch begins. With overlap, a bucket leaves once its tensors are done.
  void BeginLastMicroBatch();

  // One of the bucket's tensors has had this micro-batch's last contribution.
  void TensorDone(int bucket);

  // Returns once each segment's owned part holds its sum.
  void Finish();

 private:
  void Start(int bucket);

  const layout::StateLayout& layout_;
  at::Tensor gradients_;
  Communicator& communicator_;
  bool overlap_;
  bool experts_are_lent_;
  at::Tensor scratch_;
  std::vector<int> tensors_left_;  // By bucket; empty unless buckets may leave early.
  std::vector<std::future<void>> reductions_;
};

}  // namespace ballast::parallel
