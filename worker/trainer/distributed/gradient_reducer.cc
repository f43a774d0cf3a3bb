#include "worker/trainer/distributed/gradient_reducer.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>

#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::distributed {

GradientReducer::GradientReducer(base::FlatBuffer& gradients, Communicator& communicator,
                                 Options options)
    : layout_(gradients.layout()),
      gradients_(gradients),
      communicator_(communicator),
      options_(std::move(options)),
      buckets_(layout_.buckets.size()) {
  int64_t most_received = 0;
  for (const layout::Bucket& bucket : layout_.buckets) {
    int64_t received = 0;
    for (const int index : bucket.segments)
      received += layout_.segments[index].range.size() - layout_.segments[index].shard.size();
    most_received = std::max(most_received, received);
  }
  const auto element_bytes = static_cast<int64_t>(gradients.options().dtype().itemsize());
  scratch_ = at::empty({std::min(most_received, layout::kCommChunkBytes / element_bytes)},
                       gradients.options());
  for (const layout::PlacedTensor& tensor : layout_.tensors) ++buckets_[tensor.bucket].tensors;
}

void GradientReducer::Open(int bucket) {
  Progress& progress = buckets_[bucket];
  if (!gradients_.IsTransient(bucket) || progress.state == State::kOpen) return;
  const layout::Bucket& layout = layout_.buckets[bucket];
  while (!to_retire_.empty() && (progress.state == State::kReducing ||
                                 transient_elements_ + layout.nominal_elements > options_.window)) {
    Retire(to_retire_.front());
  }
  gradients_.Acquire(bucket);
  gradients_.View(bucket, layout.range).zero_();
  transient_elements_ += layout.nominal_elements;
  progress.state = State::kOpen;
}

void GradientReducer::TensorDone(int bucket) {
  Progress& progress = buckets_[bucket];
  const bool is_transient = gradients_.IsTransient(bucket);
  if (!is_transient && !(options_.overlap && last_micro_batch_)) return;
  Open(bucket);
  TORCH_CHECK(progress.tensors_done < progress.tensors,
              "A gradient changed after its bucket's reduction had started");
  // A tied embedding's reduction is left to `Finish`. It waits for another stage, and would hold up
  // every bucket behind it.
  if (++progress.tensors_done < progress.tensors ||
      layout_.buckets[bucket].replica_group == layout::ReplicaGroup::kEmbedding) {
    return;
  }
  Start(bucket);
  if (!is_transient) return;
  to_retire_.push_back(bucket);
  if (!progress.reduction) Retire(bucket);
}

void GradientReducer::Finish() {
  last_micro_batch_ = false;
  for (int bucket = 0; bucket < std::ssize(buckets_); ++bucket) {
    const State state = buckets_[bucket].state;
    TORCH_CHECK(state != State::kOpen, "A backward pass left a bucket's gradient incomplete");
    if (state == State::kIdle && !gradients_.IsTransient(bucket)) Start(bucket);
  }
  while (!to_retire_.empty()) Retire(to_retire_.front());
  for (Progress& progress : buckets_) {
    if (progress.reduction) progress.reduction.Wait();
    progress = {.tensors = progress.tensors};
  }
}

void GradientReducer::Start(int bucket) {
  buckets_[bucket].state = State::kReducing;
  const ProcessGroup& group = communicator_.replica_group(layout_.buckets[bucket].replica_group);
  if (group.size() == 1) return;
  buckets_[bucket].reduction = communicator_.comm_stream().Push([this, bucket, &group] {
    const tracing::Span span("reduce", {"bucket", bucket});
    const std::vector<at::Tensor> segments = gradients_.Segments(bucket);
    group.ReduceScatter(segments, scratch_);
    if (!layout_.IsSharded(bucket)) group.AllGather(segments);
  });
}

void GradientReducer::Retire(int bucket) {
  Progress& progress = buckets_[bucket];
  if (progress.reduction) {
    const tracing::Span span("wait for gradients", {"bucket", bucket});
    const base::Moment waiting = base::Moment::Now();
    progress.reduction.Wait();
    waited_.Add(waiting);
  }
  if (gradients_.kept(bucket) == layout::Kept::kShard) {
    gradients_.AddToShard(bucket);
  } else {
    options_.before_release(bucket);
  }
  gradients_.Release(bucket);
  transient_elements_ -= layout_.buckets[bucket].nominal_elements;
  std::erase(to_retire_, bucket);
  progress = {.tensors = progress.tensors};
}

}  // namespace ballast::distributed
