#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>

#include "worker/trainer/kernels/args/state_tensor.h"

namespace ballast::kernels {

// Vectors of one length that start on a block.
// An fp32 weight is its own master; a bf16 one has `master` or `residual`.
struct AdamWTensors {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor master;    // fp32
  at::Tensor residual;  // int16
  StateTensor first_moment;
  StateTensor second_moment;
  at::Tensor ema;  // fp32; optional.
};

struct AdamWStep {
  int64_t number = 1;  // Counts from 1.
  double learning_rate = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double gradient_scale = 1;
  double ema_decay = 0;  // Its upper limit: early steps use less.
  // Compact moments round by this key's words from `first_index` on.
  layout::RandomKey rounding_key;
  int64_t first_index = 0;
};

// One step of torch.optim.AdamW. The masters come out the same, bit for bit, however they are held.
void AdamW(const AdamWTensors& tensors, const AdamWStep& step);

// The same arguments, as the kernels take them.
AdamWArrays ArraysOf(const AdamWTensors& tensors);
AdamWConstants ConstantsOf(const AdamWStep& step);

// An fp32 value is its nearest bf16, with ties away from zero, and 16 more bits. The round trip is
// exact for every bit pattern, but a NaN's bf16 half need not be a NaN.
std::pair<at::Tensor, at::Tensor> SplitMaster(const at::Tensor& master);
at::Tensor JoinMaster(const at::Tensor& weight, const at::Tensor& residual);

// The residual of a master that equals its weight.
inline constexpr int16_t kExactResidual = INT16_MIN;

// The fp32 masters, however they are held. It may share memory with them.
at::Tensor MastersOf(const AdamWTensors& tensors);
void SetMasters(const AdamWTensors& tensors, const at::Tensor& masters);

}  // namespace ballast::kernels
