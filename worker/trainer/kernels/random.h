#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "layout/random_key.h"
#include "worker/trainer/kernels/args/dropout.h"

namespace ballast::kernels {

// Returns dropout(input) + residual, over [rows, columns]. For the backward pass, call it on the
// gradient with an undefined residual.
at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual);

// Fills a vector with elements `first` onwards of the key's stream of N(0, deviation^2) values.
void FillNormal(layout::RandomKey key, int64_t first, double deviation, const at::Tensor& output);

}  // namespace ballast::kernels
