#pragma once

#include <optional>
#include <string>

#include "worker/trainer/kernels/rotary.h"
#include "worker/trainer/model/basic_layers.h"

namespace ballast::model {

// Causal self-attention with grouped queries. Each rank of the group has a run of the heads.
class Attention {
 public:
  // `rotary` is empty for a model without rotary positions.
  Attention(const ParameterStore& store, const std::string& name, const ModelConfig& config,
            std::optional<kernels::RotaryTable> rotary, parallel::TensorGroup group);

  at::Tensor Forward(const at::Tensor& hidden, const Pass& pass) const;

 private:
  // A query or key, normalized and rotated as the model asks.
  at::Tensor Prepare(at::Tensor heads, const std::optional<Norm>& norm) const;

  layout::Range heads_;
  int64_t key_value_heads_;
  int64_t head_size_;
  Linear qkv_;
  Linear output_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<kernels::RotaryTable> rotary_;
  DropoutSite dropout_;
};

}  // namespace ballast::model
