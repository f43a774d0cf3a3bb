#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include "layout/random_key.h"
#include "worker/trainer/kernels/args/master_weights.h"
#include "worker/trainer/kernels/args/state_tensor.h"
#include "worker/trainer/kernels/arrays/adamw_arrays.h"

namespace ballast::kernels {

// What one AdamW update reads and writes. All are vectors of one length that start at a boundary of
// the `layout::kBlockElements`-element blocks. Muon takes the same, without a second moment.
struct AdamWTensors {
  MasterWeights weights;
  at::Tensor gradient;
  StateTensor first_moment;
  StateTensor second_moment;
  at::Tensor ema;      // The fp32 exponential moving average of the masters. It may be undefined.
  bool decays = true;  // Whether weight decay applies.
  // bf16 and 8-bit moments are rounded stochastically. Element i uses this key's random word at
  // `first_index + i`.
  layout::RandomKey rounding_key;
  int64_t first_index = 0;

  // `first` must be at a block boundary. Undefined tensors stay so.
  AdamWTensors Narrow(int64_t first, int64_t count) const;
};

struct AdamWStep {
  int64_t number = 1;  // The optimizer step, counted from 1.
  double learning_rate = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double gradient_scale = 1;
  double ema_decay = 0;  // Step t uses min(ema_decay, (1 + t) / (10 + t)).
};

// These convert the arguments to the raw memory and fp32 constants that the kernels take.
AdamWArrays ArraysOf(const AdamWTensors& tensors);
AdamWConstants ConstantsOf(const AdamWTensors& tensors, const AdamWStep& step);

}  // namespace ballast::kernels
