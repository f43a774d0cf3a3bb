#include "worker/trainer/checkpoint/snapshot.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "layout/scratch.h"
#include "worker/trainer/base/device.h"

namespace ballast::checkpoint {
namespace {

std::string_view BytesOf(const at::Tensor& array, int64_t first, int64_t count) {
  return {static_cast<const char*>(array.const_data_ptr()) + first * array.element_size(),
          static_cast<size_t>(count * array.element_size())};
}

SliceSource VerbatimSlice(Slice slice, std::string_view bytes) {
  return {std::move(slice), [bytes](std::string& /*scratch*/) { return bytes; }};
}

SliceSource DigestedSlice(const SliceSource& source, uint64_t& digest) {
  return {source.slice, [source, &digest](std::string& scratch) {
            const std::string_view bytes = source.bytes(scratch);
            digest += source.slice.Digest(
                std::span(reinterpret_cast<const float*>(bytes.data()), source.slice.count));
            return bytes;
          }};
}

// Rebuilds fp32 master weights from bf16 weights and their residuals, as `kernels::JoinMaster`
// does.
SliceSource JoinedSlice(const Slice& slice, const kernels::MasterWeights& weights, int64_t offset) {
  const auto* const high = static_cast<const uint16_t*>(weights.weight.const_data_ptr()) + offset;
  const auto* const low = static_cast<const uint16_t*>(weights.residual.const_data_ptr()) + offset;
  return {slice, [high, low, count = slice.count](std::string& scratch) -> std::string_view {
            scratch.resize(count * sizeof(uint32_t));
            char* const out = scratch.data();
            for (int64_t i = 0; i < count; ++i) {
              const uint32_t bits = (uint32_t{high[i]} << 16 | low[i]) - kernels::kBf16HalfUlp;
              std::memcpy(out + i * sizeof bits, &bits, sizeof bits);
            }
            return scratch;
          }};
}

// An 8-bit array also gets a slice for the scales of the blocks that it touches.
void AddStateSlices(std::string_view kind, const kernels::StateTensor& state, Slice slice,
                    int64_t offset, std::vector<SliceSource>& sources) {
  constexpr std::array kTypes = {SliceType::kF32, SliceType::kBf16, SliceType::kU8};
  slice.kind = kind;
  slice.type = kTypes[static_cast<size_t>(state.format())];
  sources.push_back(VerbatimSlice(slice, BytesOf(state.values, offset, slice.count)));
  if (!state.bases.defined()) return;
  slice.kind = absl::StrCat(kind, kBasesSuffix);
  slice.type = SliceType::kI16;
  slice.phase = offset % layout::kBlockElements;
  slice.width = 0;
  slice.count = layout::CeilDiv(slice.phase + slice.count, layout::kBlockElements);
  sources.push_back(
      VerbatimSlice(slice, BytesOf(state.bases, offset / layout::kBlockElements, slice.count)));
}

// Appends the run if it is the next row of a column range that the slice holds, and there is room.
bool AddRow(const params::LogicalRun& run, Slice& slice) {
  const int64_t width = slice.width > 0 ? slice.width : slice.count;
  if (run.name != slice.name || run.flat.size() != width ||
      slice.count + width > kMaxSliceElements ||
      run.first != slice.first + slice.count / width * run.row_length) {
    return false;
  }
  slice.width = width;
  slice.stride = run.row_length;
  slice.count += width;
  return true;
}

// The slices cover the runs, in order.
std::vector<Slice> SlicesOf(const std::vector<params::LogicalRun>& runs) {
  std::vector<Slice> slices;
  for (const params::LogicalRun& run : runs) {
    if (!slices.empty() && AddRow(run, slices.back())) continue;
    for (int64_t done = 0; done < run.flat.size(); done += kMaxSliceElements) {
      slices.push_back({std::string(kMasters), run.name, run.first + done,
                        std::min(kMaxSliceElements, run.flat.size() - done)});
    }
  }
  return slices;
}

}  // namespace

Snapshot::Snapshot(const trainer::Engine& engine, bool saves_expert_biases, bool async)
    : engine_(engine), saves_expert_biases_(saves_expert_biases) {
  const bool on_gpu = !engine.store().device().is_cpu();
  for (const layout::Segment& segment : engine.store().layout().segments) {
    const int64_t step = on_gpu ? layout::kPinnedPieceElements : segment.shard.size();
    for (int64_t begin = segment.shard.begin; begin < segment.shard.end; begin += step) {
      const layout::Range range{begin, std::min(begin + step, segment.shard.end)};
      optim::StateView live = engine.optimizer().View(segment, range);
      // The bf16 weights follow from their masters, so they need no host buffer.
      if (live.weights.master.defined()) live.weights.weight.reset();
      shards_.emplace_back(&segment, range, live, live);
    }
  }
  if (!async && !on_gpu) return;
  std::vector<at::Tensor*> copied;
  for (Shard& shard : shards_)
    std::ranges::copy(shard.saved.PersistentTensors(), std::back_inserter(copied));
  if (!async) std::erase_if(copied, [](const at::Tensor* tensor) { return tensor->is_cpu(); });
  base::ReplaceByHostBuffers(copied, /*pinned=*/on_gpu);
}

Snapshot::Slices Snapshot::Take() {
  digests_.clear();
  Slices slices;
  const params::ParameterStore& store = engine_.store();
  for (Shard& shard : shards_) {
    const std::vector<at::Tensor*> live = shard.live.PersistentTensors();
    const std::vector<at::Tensor*> saved = shard.saved.PersistentTensors();
    for (size_t i = 0; i < live.size(); ++i) {
      if (!saved[i]->is_same(*live[i])) saved[i]->copy_(*live[i], /*non_blocking=*/true);
    }
    const layout::Range range = shard.range;
    for (const int tensor : shard.segment->tensors) {
      const layout::PlacedTensor& placed = store.layout().tensors[tensor];
      int64_t offset = std::max<int64_t>(0, placed.range.begin - range.begin);
      for (const Slice& slice : SlicesOf(store.LogicalRuns(placed, range))) {
        AddSlices(shard.saved, slice, std::exchange(offset, offset + slice.count), slices);
      }
    }
  }
  base::WaitFor(store.device());
  if (!saves_expert_biases_) return slices;
  for (const auto& [layer, bias] : store.expert_biases()) {
    const Slice slice{std::string(kMasters), layout::ExpertBiasName(layer), 0, bias.numel()};
    const auto give = [bytes = std::string(BytesOf(bias.cpu(), 0, slice.count))](
                          std::string& scratch) -> std::string_view { return scratch = bytes; };
    slices.weights.push_back(DigestedSlice({slice, give}, digests_[kMasters]));
  }
  return slices;
}

uint64_t Snapshot::digest(std::string_view kind) const {
  const auto found = digests_.find(kind);
  return found != digests_.end() ? found->second : 0;
}

void Snapshot::AddSlices(const optim::StateView& state, const Slice& slice, int64_t offset,
                         Slices& slices) {
  const kernels::MasterWeights& weights = state.weights;
  const at::Tensor& fp32 = weights.master.defined() ? weights.master : weights.weight;
  slices.weights.push_back(DigestedSlice(
      weights.residual.defined() ? JoinedSlice(slice, weights, offset)
                                 : VerbatimSlice(slice, BytesOf(fp32, offset, slice.count)),
      digests_[kMasters]));
  for (const auto& [declared, tensor] : state.arrays) {
    std::vector<SliceSource>& file = declared->holds_weights ? slices.weights : slices.optimizer;
    AddStateSlices(declared->name, tensor, slice, offset, file);
    if (declared->holds_weights) file.back() = DigestedSlice(file.back(), digests_[declared->name]);
  }
}

}  // namespace ballast::checkpoint
