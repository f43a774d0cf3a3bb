#pragma once

#include <cstdint>

#include "worker/trainer/kernels/cpu/array.h"

namespace ballast::kernels::cpu {

// An fp32 weight is its own master. A bf16 one has either `master` or `residual`.
struct AdamWArrays {
  Array weight;
  Array gradient;
  float* master = nullptr;
  uint16_t* residual = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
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
};

// Updates elements [begin, end) in one pass.
void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end);

}  // namespace ballast::kernels::cpu
