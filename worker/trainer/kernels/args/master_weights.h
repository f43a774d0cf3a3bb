#pragma once

#include <cstdint>
#include <utility>

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/arrays/adamw_arrays.h"

namespace ballast::kernels {

// Model weights together with their fp32 master weights. An fp32 weight is its own master. A bf16
// weight has exactly one of `master` and `residual`. All have one shape. Those two may be
// offloaded to the host.
struct MasterWeights {
  at::Tensor weight;
  at::Tensor master;    // A whole fp32 copy.
  at::Tensor residual;  // The 16 bits of each master that its weight lacks, as int16.

  // Returns the fp32 masters, however they are stored. The result may share their memory.
  at::Tensor Read() const;
  // Stores fp32 masters, and sets the weights to their rounded values.
  void Write(const at::Tensor& masters) const;
};

// Splits fp32 values into their nearest bf16, with ties away from zero, and an int16 residual.
// Joining them restores every bit pattern, but the bf16 half of a NaN need not be a NaN.
std::pair<at::Tensor, at::Tensor> SplitMaster(const at::Tensor& master);
at::Tensor JoinMaster(const at::Tensor& weight, const at::Tensor& residual);

// The residual of a master that equals its weight.
inline constexpr int16_t kExactResidual = INT16_MIN;

}  // namespace ballast::kernels
