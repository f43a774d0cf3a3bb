#include "worker/trainer/checkpoint/snapshot.h"

#include <array>
#include <cstring>
#include <span>

#include "absl/strings/str_cat.h"
#include "worker/trainer/base/device.h"

namespace ballast::checkpoint {
namespace {

using kernels::AdamWTensors;

std::array<at::Tensor*, 8> MembersOf(AdamWTensors& tensors) {
  return {&tensors.weight,
          &tensors.master,
          &tensors.residual,
          &tensors.first_moment.values,
          &tensors.first_moment.bases,
          &tensors.second_moment.values,
          &tensors.second_moment.bases,
          &tensors.ema};
}

std::string_view BytesOf(const at::Tensor& array, int64_t first, int64_t count) {
  return {static_cast<const char*>(array.const_data_ptr()) + first * array.element_size(),
          static_cast<size_t>(count * array.element_size())};
}

SliceSource AsHeld(Slice slice, std::string_view bytes) {
  return {std::move(slice), [bytes](std::string& /*scratch*/) { return bytes; }};
}

SliceSource Digested(const SliceSource& source, uint64_t& digest) {
  return {source.slice, [source, &digest](std::string& scratch) {
            const std::string_view bytes = source.bytes(scratch);
            digest += source.slice.Digest(
                std::span(reinterpret_cast<const float*>(bytes.data()), source.slice.count));
            return bytes;
          }};
}

// As `kernels::JoinMaster`.
SliceSource Joined(const Slice& slice, const AdamWTensors& held, int64_t offset) {
  const auto* const high = static_cast<const uint16_t*>(held.weight.const_data_ptr()) + offset;
  const auto* const low = static_cast<const uint16_t*>(held.residual.const_data_ptr()) + offset;
  return {slice, [high, low, count = slice.count](std::string& scratch) -> std::string_view {
            scratch.resize(count * sizeof(uint32_t));
            char* const out = scratch.data();
            for (int64_t i = 0; i < count; ++i) {
              const uint32_t bits = (uint32_t{high[i]} << 16 | low[i]) - kernels::kHalfStep;
              std::memcpy(out + i * sizeof bits, &bits, sizeof bits);
            }
            return scratch;
          }};
}

void AddMoment(std::string_view kind, const kernels::StateTensor& moment, Slice slice,
               int64_t offset, std::vector<SliceSource>& sources) {
  constexpr std::array kTypes = {SliceType::kF32, SliceType::kBf16, SliceType::kU8};
  slice.kind = kind;
  slice.type = kTypes[static_cast<size_t>(moment.format())];
  sources.push_back(AsHeld(slice, BytesOf(moment.values, offset, slice.count)));
  if (!moment.bases.defined()) return;
  slice.kind = absl::StrCat(kind, kBasesSuffix);
  slice.type = SliceType::kI16;
  slice.phase = offset % layout::kBlock;
  slice.width = 0;
  slice.count = layout::CeilDiv(slice.phase + slice.count, layout::kBlock);
  sources.push_back(AsHeld(slice, BytesOf(moment.bases, offset / layout::kBlock, slice.count)));
}

// Makes a run one more row of the slice, if it is that and there is room.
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

// They cover the runs, in order.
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

Snapshot::Snapshot(const trainer::Engine& engine, bool holds_biases, bool copies)
    : engine_(engine), holds_biases_(holds_biases) {
  for (const layout::Segment& segment : engine.store().layout().segments) {
    AdamWTensors live = engine.optimizer().View(segment, segment.shard);
    if (live.master.defined()) live.weight.reset();
    Shard& shard = shards_.emplace_back(&segment, live, live);
    for (at::Tensor* array : MembersOf(shard.held)) {
      if (!array->defined() || (array->is_cpu() && !copies)) continue;
      *array = base::HostBuffer(*array, array->device());
    }
  }
}

Snapshot::Slices Snapshot::Take() {
  digests_ = {};
  Slices slices;
  const params::ParameterStore& store = engine_.store();
  for (Shard& shard : shards_) {
    const auto live = MembersOf(shard.live);
    const auto held = MembersOf(shard.held);
    for (size_t i = 0; i < live.size(); ++i) {
      if (!held[i]->is_same(*live[i])) held[i]->copy_(*live[i], /*non_blocking=*/true);
    }
    const layout::Range range = shard.segment->shard;
    for (const int tensor : shard.segment->tensors) {
      const layout::PlacedTensor& placed = store.layout().tensors[tensor];
      int64_t offset = std::max<int64_t>(0, placed.range.begin - range.begin);
      for (const Slice& slice : SlicesOf(store.LogicalRuns(placed, range))) {
        AddSlices(shard.held, slice, std::exchange(offset, offset + slice.count), slices);
      }
    }
  }
  base::WaitFor(store.device());
  if (!holds_biases_) return slices;
  for (const auto& [layer, bias] : store.expert_biases()) {
    const Slice slice{std::string(kMasters), layout::ExpertBiasName(layer), 0, bias.numel()};
    const auto give = [bytes = std::string(BytesOf(bias.cpu(), 0, slice.count))](
                          std::string& scratch) -> std::string_view { return scratch = bytes; };
    slices.weights.push_back(Digested({slice, give}, digests_.masters));
  }
  return slices;
}

void Snapshot::AddSlices(const AdamWTensors& held, const Slice& slice, int64_t offset,
                         Slices& slices) {
  const at::Tensor& whole = held.master.defined() ? held.master : held.weight;
  slices.weights.push_back(Digested(held.residual.defined()
                                        ? Joined(slice, held, offset)
                                        : AsHeld(slice, BytesOf(whole, offset, slice.count)),
                                    digests_.masters));
  if (held.ema.defined()) {
    Slice ema = slice;
    ema.kind = kAverages;
    slices.weights.push_back(
        Digested(AsHeld(ema, BytesOf(held.ema, offset, slice.count)), digests_.averages));
  }
  AddMoment(kFirstMoments, held.first_moment, slice, offset, slices.moments);
  AddMoment(kSecondMoments, held.second_moment, slice, offset, slices.moments);
}

}  // namespace ballast::checkpoint
