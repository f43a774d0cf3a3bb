#include "worker/trainer/distributed/gradient_reducer.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

GradientReducer::GradientReducer(const layout::StateLayout& layout, at::Tensor gradients,
                                 Communicator& communicator, bool overlap, bool has_expert_replicas)
    : layout_(layout),
      gradients_(std::move(gradients)),
      communicator_(communicator),
      overlap_(overlap),
      has_expert_replicas_(has_expert_replicas),
      reductions_(layout.buckets.size()) {
  int64_t most_received = 0;
  for (const layout::Segment& segment : layout.segments) {
    most_received = std::max(most_received, segment.range.size() - segment.shard.size());
  }
  const int64_t limit = layout::kCommChunkBytes / gradients_.element_size();
  scratch_ = at::empty({std::min(most_received, limit)}, gradients_.options());
  CountTensors();
}

void GradientReducer::CountTensors() {
  tensors_left_.assign(layout_.buckets.size(), 0);
  for (const layout::PlacedTensor& tensor : layout_.tensors) ++tensors_left_[tensor.bucket];
  for (size_t i = 0; has_expert_replicas_ && i < layout_.buckets.size(); ++i) {
    const layout::Bucket& bucket = layout_.buckets[i];
    if (bucket.replica_group == layout::ReplicaGroup::kExpert)
      tensors_left_[i] += std::ssize(bucket.segments);
  }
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
    for (const int index : layout_.buckets[bucket].segments) {
      const layout::Segment& segment = layout_.segments[index];
      const at::Tensor values = gradients_.slice(0, segment.range.begin, segment.range.end);
      group.ReduceScatter(values, scratch_);
      if (segment.owned != segment.shard) group.AllGather(values);
    }
  });
}

}  // namespace ballast::distributed
