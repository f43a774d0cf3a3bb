#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/adamw.h"
#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/kernels/args/matmul.h"

// The CUDA back end: the operations for which the reference back end would waste a GPU's time or
// memory. The headers in kernels/ state the contracts.
namespace ballast::kernels::cuda {

// Runs one fused kernel on a CUDA device, and the reference back end on any other.
void AdamW(const AdamWTensors& tensors, const AdamWConstants& constants);

// These use scaled_dot_product_attention. They fall back on the reference back end for dropout,
// whose mask libtorch cannot reproduce, and for a document mask that would be too large.
at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options);
QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient);

// Uses cuBLAS, and the reference back end for the mixtures of types that cuBLAS lacks.
void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

}  // namespace ballast::kernels::cuda
