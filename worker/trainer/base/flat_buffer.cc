#include "worker/trainer/base/flat_buffer.h"

#include <span>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace ballast::base {

using layout::Kept;

namespace {

// The storage keeps its size, so that views can still be made.
void FreeMemoryOf(const at::Tensor& tensor) {
  tensor.storage().set_data_ptr_noswap(c10::DataPtr(nullptr, tensor.device()));
}

}  // namespace

FlatBuffer::FlatBuffer(const layout::StateLayout& layout, Kept layout::Bucket::* kept,
                       at::TensorOptions options)
    : layout_(layout),
      kept_(kept),
      options_(options),
      kept_memory_(at::zeros({layout.KeptElements(kept)}, options)),
      buckets_(layout.buckets.size()),
      kept_shards_(layout.segments.size()) {
  at::Tensor unused = kept_memory_;
  for (int bucket = 0; bucket < std::ssize(buckets_); ++bucket) {
    const int64_t size = layout.buckets[bucket].range.size();
    if (!IsTransient(bucket)) {
      buckets_[bucket].whole = std::exchange(unused, unused.slice(0, size));
      continue;
    }
    buckets_[bucket].whole = at::empty({size}, options);
    FreeMemoryOf(buckets_[bucket].whole);
    if (this->kept(bucket) == Kept::kShard) PlaceShards(bucket, unused);
  }
}

void FlatBuffer::PlaceShards(int bucket, at::Tensor& unused) {
  for (std::span<const int> left = layout_.buckets[bucket].segments; !left.empty();) {
    const layout::Segment& first = layout_.segments[left.front()];
    const int64_t stride = first.range.size();
    const int64_t size = first.shard.size();
    int64_t count = 0;
    for (const int index : left) {
      const int64_t begin = first.range.begin + count * stride;
      if (layout_.segments[index].range != layout::Range{begin, begin + stride}) break;
      kept_shards_[index] = unused.narrow(0, size * count++, size);
    }
    buckets_[bucket].shards.push_back(
        {View(bucket, {first.range.begin, first.range.begin + count * stride})
             .view({count, stride})
             .narrow(1, first.shard.begin - first.range.begin, size),
         unused.narrow(0, 0, count * size).view({count, size})});
    unused = unused.slice(0, count * size);
    left = left.subspan(count);
  }
}

at::Tensor FlatBuffer::View(int bucket, layout::Range range) const {
  return buckets_[bucket].whole.narrow(0, range.begin - layout_.buckets[bucket].range.begin,
                                       range.size());
}

std::vector<at::Tensor> FlatBuffer::Segments(int bucket) const {
  std::vector<at::Tensor> segments;
  for (const int index : layout_.buckets[bucket].segments)
    segments.push_back(View(bucket, layout_.segments[index].range));
  return segments;
}

at::Tensor FlatBuffer::KeptView(const layout::Segment& segment, layout::Range range) const {
  if (kept(segment.bucket) != Kept::kShard) return View(segment.bucket, range);
  return kept_shards_[layout_.IndexOf(segment)].narrow(0, range.begin - segment.shard.begin,
                                                       range.size());
}

void FlatBuffer::Acquire(int bucket) {
  const at::Tensor& whole = buckets_[bucket].whole;
  const at::Tensor memory = at::empty(whole.sizes(), options_);
  whole.storage().set_data_ptr_noswap(std::move(memory.storage().mutable_data_ptr()));
  acquired_bytes_ += static_cast<int64_t>(whole.nbytes());
}

void FlatBuffer::Release(int bucket) {
  FreeMemoryOf(buckets_[bucket].whole);
  acquired_bytes_ -= static_cast<int64_t>(buckets_[bucket].whole.nbytes());
}

void FlatBuffer::CopyFromShard(int bucket) const {
  for (const Shards& shards : buckets_[bucket].shards) shards.in_bucket.copy_(shards.kept);
}

void FlatBuffer::AddToShard(int bucket) const {
  for (const Shards& shards : buckets_[bucket].shards) shards.kept.add_(shards.in_bucket);
}

}  // namespace ballast::base
