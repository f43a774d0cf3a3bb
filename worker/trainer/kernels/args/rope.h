#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "plan/config/model.h"

namespace ballast::kernels {

// The precomputed angles of rotary position embeddings (RoPE).
struct RopeTable {
  at::Tensor cosines;  // Both are fp32 [positions, dims / 2].
  at::Tensor sines;
  int64_t first_dim = 0;  // These two are as in `RopeConfig`.
  bool interleaved = false;
};

RopeTable MakeRopeTable(int64_t positions, const RopeConfig& config, at::Device device = at::kCPU);

}  // namespace ballast::kernels
