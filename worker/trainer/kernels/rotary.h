#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace ballast::kernels {

// Both [positions, head_size / 2], in fp32.
struct RotaryTable {
  at::Tensor cosines;
  at::Tensor sines;
};

RotaryTable MakeRotaryTable(int64_t positions, int64_t head_size, double base);

// The backward pass of a rotation is the opposite rotation.
enum class Turn { kForward, kBack };

// Turns each pair (i, i + head_size / 2) of [batch, sequence, heads, head_size] by its position.
at::Tensor Rotate(const RotaryTable& table, const at::Tensor& input, Turn turn);

}  // namespace ballast::kernels
