#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/combine.h"

namespace ballast::kernels {

// The unpermute step of an MoE layer, which merges the experts' outputs for each token t:
//   output[t] = sum over j of weights[t, j] * rows[row_of[t, j]], in order of j and in fp32.
// It gathers and never scatters, so the sum does not depend on where the rows lie. `row_of` is
// int64 [tokens, top_k] and names each row once. `weights` is fp32, or undefined for weights of 1.
at::Tensor Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights);

CombineGradients CombineBackward(const at::Tensor& rows, const at::Tensor& row_of,
                                 const at::Tensor& weights, const at::Tensor& output_gradient);

}  // namespace ballast::kernels
