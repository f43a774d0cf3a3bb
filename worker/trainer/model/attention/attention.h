#pragma once

#include <optional>
#include <string>
#include <variant>

#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/model/attention/projections.h"

namespace ballast::model {

// Causal self-attention. Each rank of the group has a run of the heads.
class Attention {
 public:
  // `rotary` is empty for a model without rotary positions.
  Attention(const params::ParameterStore& store, const std::string& name, const ModelConfig& config,
            std::optional<kernels::RopeTable> rotary, distributed::TensorParallelGroup group);

  at::Tensor Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  at::Tensor Rotated(const at::Tensor& heads, const ForwardContext& context) const;

  std::variant<HeadProjections, LatentProjections> projections_;
  Linear output_;
  std::optional<kernels::RopeTable> rotary_;
  int64_t first_head_;
  double gain_;
  DropoutSite dropout_;
};

}  // namespace ballast::model
