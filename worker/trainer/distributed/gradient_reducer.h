#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/communicator.h"

namespace ballast::distributed {

// The gradient synchronization of Megatron's DistributedDataParallel. It sums each bucket over its
// replica group, the ranks that hold the same tensors: by a reduce-scatter with the distributed
// optimizer, and otherwise by an all-reduce. All ranks of a stage must complete their tensors'
// gradients in the same order.
class GradientReducer {
 public:
  // `overlap` is `--overlap-grad-reduce`.
  GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                  Communicator& communicator, bool overlap);

  // Says whether the next backward pass is that of the step's last micro-batch. With overlap, a
  // bucket's reduction starts as soon as that pass has completed all its gradients.
  void set_last_micro_batch(bool last) { last_micro_batch_ = last; }

  // Reports that one of the bucket's tensors has its whole gradient from this micro-batch.
  void TensorDone(int bucket);

  // Starts the remaining reductions and waits for all. Each `Segment::owned` then holds its sum.
  void Finish();

 private:
  void CountTensors();
  void Start(int bucket);

  const layout::StateLayout& layout_;
  at::Tensor gradients_;
  Communicator& communicator_;
  bool overlap_;
  bool last_micro_batch_ = false;
  at::Tensor scratch_;
  std::vector<int> tensors_left_;  // For each bucket, the `TensorDone` calls still to come.
  std::vector<Work> reductions_;
};

}  // namespace ballast::distributed
