#pragma once

#include <span>

#include <ATen/core/Tensor.h>

#include "plan/config/optimizer.h"
#include "worker/trainer/kernels/args/adamw.h"

namespace ballast::kernels {

// Muon's update is these three calls. The first and the last work on any shards, element by
// element, and the gradient's memory carries the values from one to the next. Every back end runs
// them in ATen, around its own matmul.

// Updates the momentum, which is the first moment, and replaces the gradient by the direction that
// is to be orthogonalized. It uses only those two tensors.
void MuonMomentum(std::span<const AdamWTensors> tensors, const AdamWStep& step,
                  const MuonConfig& config);

// Returns the update of a whole [out, in] matrix, in fp32: the direction with its singular values
// brought near 1 by Newton-Schulz iterations, times the scale for its shape.
at::Tensor Orthogonalized(const at::Tensor& direction, const MuonConfig& config);

// Decays the master weights, subtracts the learning rate times the update, which is in the
// gradient's place, and updates any EMA. It uses no moment.
void MuonApply(std::span<const AdamWTensors> tensors, const AdamWStep& step);

}  // namespace ballast::kernels
