#pragma once

#include "worker/trainer/kernels/args/adamw.h"

namespace ballast::kernels {

// Applies one step of torch.optim.AdamW. The master weights come out the same, bit for bit, however
// they are stored.
void AdamW(const AdamWTensors& tensors, const AdamWStep& step);

}  // namespace ballast::kernels
