#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/distributed/communicator.h"

namespace ballast::distributed {

// Sums each bucket's gradients over the ranks that hold the same tensors.
// All ranks of a stage must finish their tensors in the same order.
class GradientReducer {
 public:
  // With `has_expert_replicas`, each expert is done once more, when its copies' gradients are back.
  GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                  Communicator& communicator, bool overlap, bool has_expert_replicas);

  // Whether the work that follows is that of the step's last micro-batch. With overlap, a bucket
  // leaves once its tensors are done in that one.
  void set_last_micro_batch(bool last) { last_micro_batch_ = last; }

  // One of the bucket's tensors has had this micro-batch's last contribution.
  void TensorDone(int bucket);

  // Returns once each segment's owned part holds its sum.
  void Finish();

 private:
  void CountTensors();
  void Start(int bucket);

  const layout::StateLayout& layout_;
  at::Tensor gradients_;
  Communicator& communicator_;
  bool overlap_;
  bool has_expert_replicas_;
  bool last_micro_batch_ = false;
  at::Tensor scratch_;
  std::vector<int> tensors_left_;  // By bucket.
  std::vector<Work> reductions_;
};

}  // namespace ballast::distributed
