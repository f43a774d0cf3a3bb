#pragma once

#include <cstdint>

#include "layout/moment_format.h"
#include "worker/trainer/kernels/cpu/array.h"

namespace ballast::kernels::cpu {

using layout::Fp8TopCode;
using layout::kFp8DroppedBits;
using layout::kFp8SignBit;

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
