#include "worker/trainer/params/expert_slots.h"

#include <array>
#include <ranges>

#include "layout/tensors.h"

namespace ballast::params {

ExpertSlots::ExpertSlots(const ParameterStore& store, int layer) : store_(store), layer_(layer) {
  const int64_t slots = store.local_experts() + store.spare_slots();
  for (const ParameterStore* holder :
       std::array<const ParameterStore*, 2>{store.base().get(), &store}) {
    if (holder == nullptr || holder->SlotSegment(layer, 0) == nullptr) continue;
    const layout::StateLayout& layout = holder->layout();
    const auto stacked = [&](const at::Tensor& flat) {
      if (!flat.defined()) return flat;
      return flat
          .narrow(0, holder->SlotSegment(layer, 0)->range.begin, slots * layout.slot_elements)
          .view({slots, layout.slot_elements});
    };
    flats_.push_back({stacked(holder->weights()), stacked(holder->gradients())});
    for (int slot = 0; holder == &store && slot < store.local_experts(); ++slot) {
      for (const int index : store.SlotSegment(layer, slot)->tensors)
        tensors_.push_back(store.Get(layout.tensors[index].tensor.name));
    }
  }
}

AdapterShape ExpertSlots::AdapterOf(const std::string& name) const {
  return store_.AdapterOf(layout::SlotName(layer_, 0) + "." + name);
}

StackedParameter ExpertSlots::Find(const std::string& name) const {
  const Parameter first = store_.Find(layout::SlotName(layer_, 0) + "." + name);
  if (!first) return {};
  const at::Tensor& weight = first.weight();
  const StackedParameter& own =
      weight.is_alias_of(flats_.front().weight) ? flats_.front() : flats_.back();
  const int64_t begin = weight.storage_offset() - own.weight.storage_offset();
  const auto stacked = [&](const at::Tensor& flat) {
    return flat.defined() ? flat.narrow(1, begin, weight.numel()).unflatten(1, weight.sizes())
                          : flat;
  };
  return {stacked(own.weight), stacked(own.gradient)};
}

void ExpertSlots::WaitForWeights() const {
  for (const Parameter& tensor : tensors_) tensor.WaitForWeight();
}

void ExpertSlots::GradientsDone() const {
  for (const Parameter& tensor : tensors_ | std::views::reverse) tensor.GradientDone();
}

}  // namespace ballast::params
