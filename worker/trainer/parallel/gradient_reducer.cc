#include "worker/trainer/parallel/gradient_reducer.h"

#include <algorithm>
#include <utility>

#include "layout/scratch.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/timeline.h"

namespace ballast::parallel {

GradientReducer::GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                                 Communicator& communicator, bool overlap, bool experts_are_lent)
    : layout_(layout),
      gradients_(std::move(gradients)),
      communicator_(communicator),
      overlap_(overlap),
      experts_are_lent_(experts_are_lent),
      reductions_(layout.buckets.size()) {
  int64_t most_received = 0;
  for (const layout::Segment& segment : layout.segments) {
    most_received = std::max(most_received, segment.range.size() - segment.shard.size());
  }
  const int64_t limit = layout::kExchangeBytes / gradients_.element_size();
  scratch_ = kernels::Empty({std::min(most_received, limit)}, gradients_.options());
  CountTensors();
}

void GradientReducer::CountTensors() {
  tensors_left_.assign(layout_.buckets.size(), 0);
  for (const layout::PlacedTensor& tensor : layout_.tensors) ++tensors_left_[tensor.bucket];
  for (size_t i = 0; experts_are_lent_ && i < layout_.buckets.size(); ++i) {
    const layout::Bucket& bucket = layout_.buckets[i];
    if (bucket.buffer == layout::Buffer::kExpert) tensors_left_[i] += std::ssize(bucket.segments);
  }
}

void GradientReducer::TensorDone(int bucket) {
  if (!overlap_ || !last_micro_batch_) return;
  TORCH_CHECK(tensors_left_[bucket] > 0, "A gradient changed after its bucket had left");
  // A tied embedding's sum waits for another stage, and would hold up every bucket behind it.
  if (--tensors_left_[bucket] == 0 && layout_.buckets[bucket].buffer != layout::Buffer::kTied)
    Start(bucket);
}

void GradientReducer::Finish() {
  last_micro_batch_ = false;
  CountTensors();
  for (int bucket = 0; std::cmp_less(bucket, reductions_.size()); ++bucket) {
    if (!reductions_[bucket]) Start(bucket);
  }
  for (Pending& reduction : reductions_) {
    if (reduction) reduction.Wait();
  }
}

void GradientReducer::Start(int bucket) {
  const Group& replicas = communicator_.replicas(layout_.buckets[bucket].buffer);
  if (replicas.size() == 1) return;
  reductions_[bucket] = communicator_.background().Push([this, bucket, &replicas] {
    const timeline::Span span("reduce", {"bucket", bucket});
    for (const int index : layout_.buckets[bucket].segments) {
      const layout::Segment& segment = layout_.segments[index];
      const at::Tensor values = gradients_.slice(0, segment.range.begin, segment.range.end);
      replicas.ReduceScatter(values, scratch_);
      if (segment.owned != segment.shard) replicas.AllGather(values);
    }
  });
}

}  // namespace ballast::parallel
