#pragma once

#include <cstdint>

#include "layout/state_format.h"
#include "worker/trainer/kernels/arrays/array.h"

// The arguments of the CPU's and the GPU's AdamW kernels.
namespace ballast::kernels {

// Half a bf16 unit in the last place (ULP). Adding it to an fp32 master weight's bits makes their
// high half the nearest bf16, with ties away from zero.
inline constexpr uint32_t kBf16HalfUlp = 0x8000;

// The memory of a `StateTensor`.
struct RawStateTensor {
  layout::StateFormat format = layout::StateFormat::kFp32;
  void* values = nullptr;
  int16_t* bases = nullptr;  // Only the 8-bit format has these.
};

// The memory of `AdamWTensors`. Each array starts at a block boundary.
// An fp32 weight is its own master; a bf16 one has `master` or `residual`.
struct AdamWArrays {
  Array weight;
  Array gradient;
  float* master = nullptr;
  uint16_t* residual = nullptr;
  RawStateTensor first_moment;
  RawStateTensor second_moment;
  float* ema = nullptr;  // Null if there is no EMA.
};

// One step's constants, rounded to fp32 once so that every back end uses the same values.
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
  float ema_decay = 0;
  float one_minus_ema_decay = 1;
  // Element i's first moment is rounded stochastically by the key's word `first_index + i`, and its
  // second moment by `Mix32` of that word.
  layout::RandomKey rounding_key;
  int64_t first_index = 0;
};

}  // namespace ballast::kernels
