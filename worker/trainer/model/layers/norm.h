#pragma once

#include <string>

#include <ATen/core/Tensor.h>

#include "plan/config/model.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// LayerNorm or RMSNorm, as Megatron's `--normalization` chooses:
//
//   LayerNorm  y = (x - mean(x)) / sqrt(var(x) + epsilon) * weight + bias
//   RMSNorm    y = x / sqrt(mean(x^2) + epsilon) * weight
//
// x is each run of as many elements as the weight has, which is usually the last dimension. With
// `gains_less_one`, 1 + weight takes the weight's place.
class Norm {
 public:
  Norm(const params::ParameterStore& store, const std::string& name, const ModelConfig& config);

  // The output has the input's shape.
  at::Tensor Forward(const at::Tensor& input) const;

 private:
  at::Tensor Gain() const;

  kernels::NormSpec spec_;
  bool adds_one_;
  params::Parameter weight_;
  params::Parameter bias_;
};

}  // namespace ballast::model
