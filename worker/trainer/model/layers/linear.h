#pragma once

#include <string>

#include <ATen/core/Tensor.h>

#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/model/layers/lora.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// y = x W^T + b, with W of shape [out, in] and any LoRA adapter. The weight's `layout::TensorSplit`
// decides which of Megatron's layers this is. With `tp` ranks in the group:
//
//   ColumnParallelLinear  [local_tokens, in] -> [tokens, out / tp]
//   RowParallelLinear     [tokens, in / tp]  -> [local_tokens, out]
//   replicated            [rows, in]         -> [rows, out]
class Linear {
 public:
  Linear(const params::ParameterStore& store, const std::string& name,
         distributed::TensorParallelGroup group = {});

  at::Tensor Forward(const at::Tensor& input) const;
  // Computes and returns y in fp32, whatever the model's dtype is.
  at::Tensor ForwardInFp32(const at::Tensor& input) const;

  // The forward and backward passes without autograd, for a layer that attaches a larger operation
  // as one node. `Backward` accumulates the gradients of W (wgrad) and b, and returns x's (dgrad).
  at::Tensor ForwardNoGrad(const at::Tensor& input, at::ScalarType type) const;
  at::Tensor Backward(const at::Tensor& input, const at::Tensor& output_gradient) const;

 private:
  at::Tensor ForwardAs(const at::Tensor& input, at::ScalarType type) const;

  params::Parameter weight_;
  params::Parameter bias_;
  LoraAdapter adapter_;
  // A column-parallel layer communicates at its input, and a row-parallel one at its output. The
  // other group has one rank, so its collectives do nothing.
  distributed::TensorParallelGroup input_group_;
  distributed::TensorParallelGroup output_group_;
};

}  // namespace ballast::model
