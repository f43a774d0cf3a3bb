#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "worker/trainer/params/parameters.h"

namespace ballast::params {

// One tensor of every slot, as strided views into the flat buffers. Both are undefined for a tensor
// that the experts lack, such as a bias. A frozen one has no gradient.
struct StackedParameter {
  at::Tensor weight;  // [slots, the tensor's own dimensions...]
  at::Tensor gradient;
};

// The storage of one MoE layer's experts on this rank. A slot is the storage for one expert. The
// local experts' slots come first. The spare slots follow, and each can hold an expert replica: a
// one-step copy of another rank's busy expert. No optimizer, all-gather or reduction sees those.
class ExpertSlots {
 public:
  ExpertSlots(const ParameterStore& store, int layer);

  // `name` is a tensor's name within an expert, such as "fc1.weight".
  StackedParameter Find(const std::string& name) const;
  // `name` is "fc1" or "fc2".
  AdapterShape AdapterOf(const std::string& name) const;

  // All of each slot's tensors: [slots, layout::StateLayout::slot_elements]. The first has the
  // experts' own weights. Under LoRA those are frozen, and any adapters follow.
  const std::vector<StackedParameter>& flats() const { return flats_; }
  int64_t size() const { return flats_.front().weight.size(0); }

  // These do for all the local experts' tensors what `Parameter`'s calls do for one.
  void WaitForWeights() const;
  void GradientsDone() const;

 private:
  const ParameterStore& store_;
  int layer_;
  std::vector<StackedParameter> flats_;
  std::vector<Parameter> tensors_;
};

}  // namespace ballast::params
