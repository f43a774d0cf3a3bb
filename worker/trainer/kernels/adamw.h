#pragma once

#include <span>

#include "worker/trainer/kernels/args/adamw.h"

namespace ballast::kernels {

// Applies one step of torch.optim.AdamW to all the tensors, which are on one device. The master
// weights come out the same, bit for bit, however they are stored.
void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step);

}  // namespace ballast::kernels
