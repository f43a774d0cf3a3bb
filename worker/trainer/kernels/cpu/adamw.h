#pragma once

#include <cstdint>

#include "layout/moment_format.h"
#include "worker/trainer/kernels/cpu/array.h"

namespace ballast::kernels::cpu {

// An 8-bit moment is an fp32 with three fraction bits. Its exponent and fraction together form a
// level from 0 to 2047, and its byte says how far that level lies above its block's base. The base
// puts the block's highest level at the top of the byte's range. Since the levels are absolute, a
// new base rounds nothing again, which is what lets a slow moment stay accurate.
//
// A first moment has a sign and 7 bits, as E4M3 has, and 0 means zero. A second moment has 8 bits,
// so 2^32 of range, and 0 means the base: too small a one is raised, never lost.
inline constexpr int kFp8DroppedBits = 20;
inline constexpr uint32_t kFp8SignBit = 0x80;
constexpr int32_t Fp8TopCode(bool is_signed) { return is_signed ? 0x7F : 0xFF; }

struct MomentArrays {
  layout::MomentFormat format = layout::MomentFormat::kFp32;
  void* values = nullptr;
  int16_t* bases = nullptr;  // For 8 bits.
};

// They start on a block. An fp32 weight is its own master; a bf16 one has `master` or `residual`.
struct AdamWArrays {
  Array weight;
  Array gradient;
  float* master = nullptr;
  uint16_t* residual = nullptr;
  MomentArrays first_moment;
  MomentArrays second_moment;
  float* average = nullptr;  // Optional.
};

// One step's constants, rounded to fp32 once so that every form of the update uses the same.
struct AdamWConstants {
  float gradient_scale = 1;
  float beta1 = 0;
  float one_minus_beta1 = 0;
  float beta2 = 0;
  float one_minus_beta2 = 0;
  float inverse_root_correction2 = 1;  // 1 / sqrt(1 - beta2^t)
  float epsilon = 0;
  float step_size = 0;    // lr / (1 - beta1^t)
  float weight_kept = 1;  // 1 - lr * decay
  float average_kept = 0;
  float average_gain = 1;
  // Element i's first moment rounds by the key's word `first_index + i`, its second by that word's
  // `Mix32`.
  layout::RandomKey rounding_key;
  int64_t first_index = 0;
};

// Updates elements [begin, end) in one pass. `begin` is on a block.
void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end);

}  // namespace ballast::kernels::cpu
