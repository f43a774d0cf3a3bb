#include "worker/trainer/params/expert_slots.h"

#include <ranges>

#include "layout/tensors.h"

namespace ballast::params {

ExpertSlots::ExpertSlots(const ParameterStore& store, int layer) : store_(store), layer_(layer) {
  const layout::StateLayout& layout = store.layout();
  const int64_t slots = store.local_experts() + store.spare_slots();
  const auto stacked = [&](const at::Tensor& flat) {
    if (!flat.defined()) return flat;
    return flat.narrow(0, store.SlotSegment(layer, 0).range.begin, slots * layout.slot_elements)
        .view({slots, layout.slot_elements});
  };
  flat_ = {stacked(store.weights()), stacked(store.gradients())};
  for (int slot = 0; slot < store.local_experts(); ++slot) {
    for (const int index : store.SlotSegment(layer, slot).tensors) {
      tensors_.push_back(store.Get(layout.tensors[index].tensor.name));
    }
  }
}

StackedParameter ExpertSlots::Find(const std::string& name) const {
  const Parameter first = store_.Find(layout::SlotName(layer_, 0) + "." + name);
  if (!first) return {};
  const at::Tensor& weight = first.weight();
  const int64_t begin = weight.storage_offset() - flat_.weight.storage_offset();
  const auto stacked = [&](const at::Tensor& flat) {
    return flat.defined() ? flat.narrow(1, begin, weight.numel()).unflatten(1, weight.sizes())
                          : flat;
  };
  return {stacked(flat_.weight), stacked(flat_.gradient)};
}

void ExpertSlots::WaitForWeights() const {
  for (const Parameter& tensor : tensors_) tensor.WaitForWeight();
}

void ExpertSlots::GradientsDone() const {
  for (const Parameter& tensor : tensors_ | std::views::reverse) tensor.GradientDone();
}

}  // namespace ballast::params
