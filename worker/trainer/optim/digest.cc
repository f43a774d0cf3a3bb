#include "worker/trainer/optim/digest.h"

#include <algorithm>
#include <bit>
#include <span>

#include "layout/random_key.h"

namespace ballast::optim {
namespace {

// Joining residuals makes temporaries, so masters are read a little at a time.
constexpr int64_t kChunk = 32768;

uint64_t DigestOfRun(const model::LogicalRun& run, const layout::Segment& segment,
                     const Optimizer& optimizer, Digested which) {
  const uint64_t key = layout::RandomKey{}.With(run.name).value;
  auto index = static_cast<uint64_t>(run.first);
  uint64_t sum = 0;
  for (int64_t begin = run.flat.begin; begin < run.flat.end; begin += kChunk) {
    const layout::Range chunk{begin, std::min(begin + kChunk, run.flat.end)};
    const kernels::AdamWTensors view = optimizer.View(segment, chunk);
    const at::Tensor masters =
        (which == Digested::kMasters ? kernels::MastersOf(view) : view.average).cpu();
    for (const float master : std::span(masters.const_data_ptr<float>(), masters.numel())) {
      sum += layout::Mix64(key ^ (index++ << 32 | std::bit_cast<uint32_t>(master)));
    }
  }
  return sum;
}

}  // namespace

uint64_t DigestOfShards(const model::ParameterStore& store, const Optimizer& optimizer,
                        Digested which) {
  uint64_t sum = 0;
  for (const layout::PlacedTensor& placed : store.layout().tensors) {
    const layout::Segment& segment = store.layout().segments[placed.segment];
    for (const model::LogicalRun& run : store.LogicalRuns(placed, segment.shard)) {
      sum += DigestOfRun(run, segment, optimizer, which);
    }
  }
  return sum;
}

}  // namespace ballast::optim
