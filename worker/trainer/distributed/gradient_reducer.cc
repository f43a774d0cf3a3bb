#include "worker/trainer/distributed/gradient_reducer.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/distributed/buckets.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

GradientReducer::GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                                 Communicator& communicator, bool overlap)
    : layout_(layout),
      gradients_(std::move(gradients)),
      communicator_(communicator),
      overlap_(overlap),
      reductions_(layout.buckets.size()) {
  int64_t most_received = 0;
  for (const layout::Bucket& bucket : layout.buckets) {
    int64_t received = 0;
    for (const int index : bucket.segments)
      received += layout.segments[index].range.size() - layout.segments[index].shard.size();
    most_received = std::max(most_received, received);
  }
  const int64_t limit = layout::kCommChunkBytes / gradients_.element_size();
  scratch_ = at::empty({std::min(most_received, limit)}, gradients_.options());
  CountTensors();
}

void GradientReducer::CountTensors() {
  tensors_left_.assign(layout_.buckets.size(), 0);
  for (const layout::PlacedTensor& tensor : layout_.tensors) ++tensors_left_[tensor.bucket];
}

void GradientReducer::TensorDone(int bucket) {
  if (!overlap_ || !last_micro_batch_) return;
  TORCH_CHECK(tensors_left_[bucket] > 0,
              "A gradient changed after its bucket's reduction had started");
  // A tied embedding's reduction is left to `Finish`. It waits for another stage, and would hold up
  // every bucket behind it.
  if (--tensors_left_[bucket] == 0 &&
      layout_.buckets[bucket].replica_group != layout::ReplicaGroup::kEmbedding)
    Start(bucket);
}

void GradientReducer::Finish() {
  last_micro_batch_ = false;
  CountTensors();
  for (int bucket = 0; std::cmp_less(bucket, reductions_.size()); ++bucket) {
    if (!reductions_[bucket]) Start(bucket);
  }
  for (Work& reduction : reductions_) {
    if (reduction) reduction.Wait();
  }
}

void GradientReducer::Start(int bucket) {
  const ProcessGroup& group = communicator_.replica_group(layout_.buckets[bucket].replica_group);
  if (group.size() == 1) return;
  reductions_[bucket] = communicator_.comm_stream().Push([this, bucket, &group] {
    const tracing::Span span("reduce", {"bucket", bucket});
    const std::vector<at::Tensor> segments = SegmentsOfBucket(layout_, bucket, gradients_);
    group.ReduceScatter(segments, scratch_);
    if (!layout_.IsSharded(bucket)) group.AllGather(segments);
  });
}

}  // namespace ballast::distributed
