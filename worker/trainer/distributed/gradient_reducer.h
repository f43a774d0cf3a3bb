#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/base/flat_buffer.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/communicator.h"

namespace ballast::distributed {

// The gradient synchronization of Megatron's DistributedDataParallel. It sums each bucket over its
// replica group, the ranks that hold the same tensors: by a reduce-scatter with the distributed
// optimizer, and otherwise by an all-reduce. All ranks of a stage must complete their tensors'
// gradients in the same order.
//
// A transient bucket is reduced in every backward pass, as soon as it is complete. It is retired
// when a later one needs its room: the sum is added to the kept shard (ZeRO-2), or if nothing is
// kept it is handed to `before_release`.
class GradientReducer {
 public:
  struct Options {
    bool overlap = false;  // `--overlap-grad-reduce`, for the buckets that are kept whole.
    int64_t window = 0;    // The transient elements that may have memory at one time.
    std::function<void(int bucket)> before_release;
  };

  GradientReducer(base::FlatBuffer& gradients, Communicator& communicator, Options options);

  void BeginStep() const { gradients_.ZeroKept(); }

  // Says whether the next backward pass is that of the step's last micro-batch. With overlap, a
  // whole bucket's reduction starts as soon as that pass has completed all its gradients.
  void set_last_micro_batch(bool last) { last_micro_batch_ = last; }

  // Makes the bucket ready to be added to.
  void Open(int bucket);
  // Reports that one of the bucket's tensors has its whole gradient from this micro-batch.
  void TensorDone(int bucket);

  // Starts the remaining reductions and waits for all. What is kept of each `Segment::owned` then
  // holds its sum.
  void Finish();

  // The time spent waiting for transient buckets' reductions.
  const base::DeviceTimer& waited() const { return waited_; }

 private:
  enum class State { kIdle, kOpen, kReducing };
  struct Progress {
    int tensors = 0;
    int tensors_done = 0;
    State state = State::kIdle;  // A whole bucket is never open.
    Work reduction;
  };

  void Start(int bucket);
  void Retire(int bucket);

  const layout::StateLayout& layout_;
  base::FlatBuffer& gradients_;
  Communicator& communicator_;
  Options options_;
  bool last_micro_batch_ = false;
  at::Tensor scratch_;
  std::vector<Progress> buckets_;
  std::deque<int> to_retire_;  // The oldest is first.
  int64_t transient_elements_ = 0;
  base::DeviceTimer waited_;
};

}  // namespace ballast::distributed
