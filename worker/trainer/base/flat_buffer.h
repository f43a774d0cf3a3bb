#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "layout/state_layout.h"

namespace ballast::base {

// A rank's weights or its gradients, as in Megatron's ParamAndGradBuffer. Ranges are those of a
// `layout::StateLayout`.
//
// A transient bucket, which is one that the rank does not keep whole, has memory only between
// `Acquire` and `Release`. Views of it stay valid objects throughout, as in PyTorch's FSDP, so that
// layers can make theirs once. To read one without memory is a segmentation fault.
class FlatBuffer {
 public:
  // `kept` is `&Bucket::weights` or `&Bucket::gradients`. What is kept starts as zeros.
  FlatBuffer(const layout::StateLayout& layout, layout::Kept layout::Bucket::* kept,
             at::TensorOptions options);

  const layout::StateLayout& layout() const { return layout_; }
  const at::TensorOptions& options() const { return options_; }
  layout::Kept kept(int bucket) const { return layout_.buckets[bucket].*kept_; }
  bool IsTransient(int bucket) const { return kept(bucket) != layout::Kept::kWhole; }

  // A view of the whole bucket's memory. The range may go on into later buckets, if no bucket is
  // transient.
  at::Tensor View(int bucket, layout::Range range) const;
  // Such a view of each of the bucket's segments, for a collective.
  std::vector<at::Tensor> Segments(int bucket) const;
  // A view of what the optimizer works on. If only the shard is kept, `range` must lie in it.
  at::Tensor KeptView(const layout::Segment& segment, layout::Range range) const;

  // Gives a transient bucket memory, whose values are undefined.
  void Acquire(int bucket);
  // On a GPU, the current stream must have waited for any other that has used the memory.
  void Release(int bucket);
  int64_t acquired_bytes() const { return acquired_bytes_; }

  // These copy the kept shard into the acquired bucket, and add the other way.
  void CopyFromShard(int bucket) const;
  void AddToShard(int bucket) const;
  void ZeroKept() const { kept_memory_.zero_(); }

 private:
  // Two views of the shards of some equal segments: [segments, a shard's size]. A layer's experts
  // thus take one kernel launch.
  struct Shards {
    at::Tensor in_bucket;
    at::Tensor kept;
  };
  struct BucketMemory {
    at::Tensor whole;
    std::vector<Shards> shards;
  };

  // Takes the shards' memory from the start of `unused`.
  void PlaceShards(int bucket, at::Tensor& unused);

  const layout::StateLayout& layout_;
  layout::Kept layout::Bucket::* kept_;
  at::TensorOptions options_;
  at::Tensor kept_memory_;
  std::vector<BucketMemory> buckets_;
  std::vector<at::Tensor> kept_shards_;  // By segment.
  int64_t acquired_bytes_ = 0;
};

}  // namespace ballast::base
