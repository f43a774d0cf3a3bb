#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "formats/checkpoint/slice_file.h"
#include "worker/trainer/engine/engine.h"

namespace ballast::checkpoint {

// One rank's shards of the weights and the optimizer state at one step, cut into the slices that a
// checkpoint stores. A slice is a part of one logical (unsharded) tensor, and its kind names the
// array that it is cut from. Any thread can read the slices' bytes, with no call into libtorch.
class Snapshot {
 public:
  struct Slices {
    std::vector<SliceSource> weights;    // The master weights, and arrays such as their EMA.
    std::vector<SliceSource> optimizer;  // The rest of the optimizer state.
  };

  // Set `saves_expert_biases` on one rank of each pipeline stage. With `async` the snapshot copies
  // the state to host buffers of its own, so that training can go on while it is written.
  // Otherwise it copies only what is on a GPU, and reads the rest from the engine's tensors.
  Snapshot(const trainer::Engine& engine, bool saves_expert_biases, bool async);

  // The slices of the previous call must have been written.
  Slices Take();

  // This rank's part of the checksum (layout/digest.h) of one kind of slice in `Slices::weights`,
  // or 0 if there is none. It is complete once all their bytes have been read.
  uint64_t digest(std::string_view kind) const;
  // Call it before the same slices are read again.
  void ResetDigests() {
    for (auto& [kind, digest] : digests_) digest = 0;
  }

 private:
  struct Shard {
    const layout::Segment* segment;
    layout::Range range;     // The segment's shard, or on a GPU a piece of it.
    optim::StateView live;   // The engine's tensors.
    optim::StateView saved;  // The same tensors, or their host buffers.
  };

  // `offset` is where the slice's elements begin in `state`.
  void AddSlices(const optim::StateView& state, const Slice& slice, int64_t offset, Slices& slices);

  const trainer::Engine& engine_;
  bool saves_expert_biases_;
  std::vector<Shard> shards_;
  std::map<std::string_view, uint64_t> digests_;
};

}  // namespace ballast::checkpoint
