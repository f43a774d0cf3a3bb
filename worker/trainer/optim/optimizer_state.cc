#include "worker/trainer/optim/optimizer_state.h"

#include <cstdint>
#include <utility>

#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/cuda/device.h"

namespace ballast::optim {

OptimizerState::OptimizerState(const params::ParameterStore& store, const OptimizerConfig& config)
    : store_(store), by_segment_(store.layout().segments.size()) {
  Allocate(config, /*offloaded=*/false);
  Allocate(config, /*offloaded=*/true);
  for (const layout::Segment& segment : store.layout().segments) {
    const StateView state = View(segment, segment.owned);
    if (state.weights.master.defined()) state.weights.master.copy_(state.weights.weight);
    if (state.weights.residual.defined()) state.weights.residual.fill_(kernels::kExactResidual);
    for (const auto& [declared, tensor] : state.arrays) {
      if (declared->holds_weights) tensor.values.copy_(state.weights.weight);
    }
  }
}

void OptimizerState::Allocate(const OptimizerConfig& config, bool offloaded) {
  const layout::StateLayout& layout = store_.layout();
  const auto zeros = [&](int64_t count, at::ScalarType type) {
    return offloaded ? kernels::cuda::PinnedZeros(count, type, store_.device())
                     : at::zeros({count}, at::dtype(type).device(store_.device()));
  };
  // Calls `make` with the total size, and `give` for each segment that `has` the array.
  const auto share_out = [&](const auto& has, const auto& make, const auto& give) {
    std::vector<std::pair<StateView*, layout::Range>> parts;
    int64_t total = 0;
    for (const layout::Segment& segment : layout.segments) {
      if (layout.buckets[segment.bucket].is_offloaded != offloaded || !has(segment)) continue;
      parts.push_back(
          {&by_segment_[layout.IndexOf(segment)], {total, total + segment.owned.size()}});
      total += segment.owned.size();
    }
    if (parts.empty()) return;
    const auto all = make(total);
    for (const auto& [state, range] : parts) give(*state, all, range);
  };
  const bool reuses = config.residual_masters;
  share_out([&](const layout::Segment&) { return store_.is_bf16(); },
            [&](int64_t total) { return zeros(total, reuses ? at::kShort : at::kFloat); },
            [&](StateView& state, const at::Tensor& all, layout::Range range) {
              (reuses ? state.weights.residual : state.weights.master) = params::ViewOf(all, range);
            });
  for (const StateArray& array : kStateArrays) {
    share_out(
        [&](const layout::Segment& segment) { return array.FormatIn(segment, config).has_value(); },
        [&](int64_t total) {
          const layout::StateFormat format = array.format(config).value_or(layout::StateFormat{});
          return kernels::StateTensor::Zeros(format, total, array.is_signed, zeros);
        },
        [&](StateView& state, const kernels::StateTensor& all, layout::Range range) {
          state.arrays.push_back({&array, all.Narrow(range.begin, range.size())});
        });
  }
}

StateView OptimizerState::View(const layout::Segment& segment, layout::Range range) const {
  const StateView& own = by_segment_[store_.layout().IndexOf(segment)];
  const int64_t first = range.begin - segment.owned.begin;
  const auto narrow = [&](const at::Tensor& all) {
    return all.defined() ? all.narrow(0, first, range.size()) : all;
  };
  StateView view{.weights = {store_.weights().KeptView(segment, range), narrow(own.weights.master),
                             narrow(own.weights.residual)},
                 .gradient = store_.gradients()->KeptView(segment, range)};
  for (const auto& [declared, all] : own.arrays) {
    if (all.format() == layout::StateFormat::kFp8 && first % layout::kBlockElements != 0) continue;
    view.arrays.push_back({declared, all.Narrow(first, range.size())});
  }
  return view;
}

}  // namespace ballast::optim
