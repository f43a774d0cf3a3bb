#include "worker/trainer/params/expert_slots.h"

#include <ranges>
#include <utility>

#include "layout/tensors.h"

namespace ballast::params {

ExpertSlots::ExpertSlots(const ParameterStore& store, int layer) : store_(store), layer_(layer) {
  if (store.base() != nullptr) AddFlats(*store.base());
  AddFlats(store);
}

void ExpertSlots::AddFlats(const ParameterStore& holder) {
  const layout::Segment* const first = holder.SlotSegment(layer_, 0);
  if (first == nullptr) return;
  const layout::StateLayout& layout = holder.layout();
  const int64_t slots = holder.local_experts() + holder.spare_slots();
  const auto stacked = [&](const base::FlatBuffer* buffer) {
    if (buffer == nullptr) return at::Tensor();
    const int64_t begin = first->range.begin;
    return buffer->View(first->bucket, {begin, begin + slots * layout.slot_elements})
        .view({slots, layout.slot_elements});
  };
  flats_.push_back({stacked(&holder.weights()), stacked(holder.gradients())});
  has_transient_weights_ = holder.weights().IsTransient(first->bucket);
  has_transient_gradients_ =
      holder.gradients() != nullptr && holder.gradients()->IsTransient(first->bucket);
  for (int slot = 0, bucket = -1; slot < holder.local_experts(); ++slot) {
    for (const int index : holder.SlotSegment(layer_, slot)->tensors) {
      const layout::PlacedTensor& placed = layout.tensors[index];
      const Parameter tensor = holder.Get(placed.tensor.name);
      if (&holder == &store_) tensors_.push_back(tensor);
      if (std::exchange(bucket, placed.bucket) != placed.bucket) by_bucket_.push_back(tensor);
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

WeightsInUse ExpertSlots::UseWeights() const {
  std::vector<const Parameter*> used;
  used.reserve(by_bucket_.size());
  for (const Parameter& tensor : by_bucket_) used.push_back(&tensor);
  return WeightsInUse(std::move(used));
}

void ExpertSlots::OpenGradients() const {
  for (const Parameter& tensor : by_bucket_) tensor.OpenGradient();
}

void ExpertSlots::GradientsDone() const {
  for (const Parameter& tensor : tensors_ | std::views::reverse) tensor.GradientDone();
}

}  // namespace ballast::params
