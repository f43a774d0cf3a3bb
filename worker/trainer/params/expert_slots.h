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

  // Whether the spare slots lose their values between two uses, or between two micro-batches.
  bool has_transient_weights() const { return has_transient_weights_; }
  bool has_transient_gradients() const { return has_transient_gradients_; }

  // These do for all the local experts' tensors what the calls of parameter.h do for one.
  [[nodiscard]] WeightsInUse UseWeights() const;
  void OpenGradients() const;
  void GradientsDone() const;

 private:
  void AddFlats(const ParameterStore& holder);

  const ParameterStore& store_;
  int layer_;
  std::vector<StackedParameter> flats_;
  std::vector<Parameter> tensors_;    // Those of the store, and not of its base.
  std::vector<Parameter> by_bucket_;  // One tensor of each bucket, the base's too.
  bool has_transient_weights_ = false;
  bool has_transient_gradients_ = false;
};

}  // namespace ballast::params
