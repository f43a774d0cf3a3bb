#pragma once

#include <cstdint>
#include <vector>

#include "formats/checkpoint/slice_file.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// One rank's shards at one step, as slices. Their bytes can be taken on any thread, with no call
// into libtorch.
class Snapshot {
 public:
  struct Slices {
    std::vector<SliceSource> weights;
    std::vector<SliceSource> moments;
  };
  struct Digests {
    uint64_t masters = 0;
    uint64_t averages = 0;
  };

  // With `copies`, or for a GPU, it has arrays of its own on the host, so training may go on while
  // it is written. Otherwise it reads the engine's.
  Snapshot(const trainer::Engine& engine, bool holds_biases, bool copies);

  // The last call's slices must have been written.
  Slices Take();

  // This rank's terms, once all of the weights' bytes have been taken.
  Digests digests() const { return digests_; }

 private:
  struct Shard {
    const layout::Segment* segment;
    kernels::AdamWTensors live;
    kernels::AdamWTensors held;  // The same tensors, or copies.
  };

  void AddSlices(const kernels::AdamWTensors& held, const Slice& slice, int64_t offset,
                 Slices& slices);

  const trainer::Engine& engine_;
  bool holds_biases_;
  std::vector<Shard> shards_;
  Digests digests_;
};

}  // namespace ballast::checkpoint
