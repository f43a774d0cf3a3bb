#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace ballast::kernels {

struct RopeConfig {
  enum class Scaling { kNone, kLlama3, kYarn };

  double base = 10000;
  int64_t channels = 0;  // Of a head, that turn.
  int64_t first_dim = 0;
  bool interleaved = false;  // Pairs are adjacent channels, not the two halves'.

  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double original_length = 0;
  // Frequencies that turn less often than `slow` in the original length stretch fully, and those
  // that turn more often than `fast` not at all.
  double slow = 1;
  double fast = 1;
  double gain = 1;  // On the turned channels.
};

struct RopeTable {
  at::Tensor cosines;  // Both [positions, channels / 2], in fp32.
  at::Tensor sines;
  int64_t first_dim = 0;
  bool interleaved = false;
};

RopeTable MakeRopeTable(int64_t positions, const RopeConfig& spec, at::Device device = at::kCPU);

// The backward pass of a rotation is the opposite rotation.
enum class RopeDirection { kForward, kBackward };

// Turns each pair of [batch, sequence, heads, head_dim] by its position. Pair i always comes out
// as channels (i, i + channels / 2), an order that no product of a query and a key can see.
// `positions` is int64 [batch * sequence]; undefined counts from 0 in each sample.
at::Tensor ApplyRope(const RopeTable& table, const at::Tensor& input, RopeDirection turn,
                     const at::Tensor& positions = {});

}  // namespace ballast::kernels
