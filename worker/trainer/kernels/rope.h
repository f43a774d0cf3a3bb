#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/rope.h"

namespace ballast::kernels {

// The backward pass of a rotation is the opposite rotation.
enum class RopeDirection { kForward, kBackward };

// Applies RoPE to [batch, sequence, heads, head_dim]. Among the RoPE dimensions, pair i always
// comes out at (i, i + dims / 2), even if it went in interleaved: no dot product of a query and a
// key depends on that order. `positions` is int64 [batch * sequence]. If it is undefined, each
// sample counts from 0.
at::Tensor ApplyRope(const RopeTable& table, const at::Tensor& input, RopeDirection direction,
                     const at::Tensor& positions = {});

}  // namespace ballast::kernels
