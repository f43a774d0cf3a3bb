#pragma once

#include <string>

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"
#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/linear.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// Megatron's MLP: fc2(activation(fc1(x))). With SwiGLU, fc1 yields a gate and an up projection, and
// the activation is silu(gate) * up. It serves as a dense layer's MLP and as a shared
// expert. In a tensor-parallel group, fc1 is column-parallel and fc2 is row-parallel.
class Mlp {
 public:
  Mlp(const params::ParameterStore& store, const std::string& name, const ModelConfig& config,
      int layer, distributed::TensorParallelGroup group = {});

  // [rows, hidden] -> [rows, hidden].
  at::Tensor Forward(const at::Tensor& input) const;

 private:
  Linear fc1_;
  Linear fc2_;
  layout::ActivationSpec activation_;
  bool recompute_activation_;
};

}  // namespace ballast::model
