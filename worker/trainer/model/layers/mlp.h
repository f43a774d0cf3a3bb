#pragma once

#include <string>

#include "worker/trainer/model/layers/basic_layers.h"

namespace ballast::model {

// fc2(activation(fc1(x))): a dense layer's MLP, or one expert. It takes any number of rows, even 0.
class Mlp {
 public:
  Mlp(const params::ParameterStore& store, const std::string& name, const ModelConfig& config,
      int layer, distributed::TensorParallelGroup group = {});

  at::Tensor Forward(const at::Tensor& input) const;

 private:
  Linear fc1_;
  Linear fc2_;
  layout::Activation activation_;
  bool recompute_activation_;
};

}  // namespace ballast::model
