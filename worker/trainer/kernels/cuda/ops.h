#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"
#include "worker/trainer/kernels/args/adamw.h"
#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/kernels/args/dropout.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/kernels/args/matmul.h"
#include "worker/trainer/kernels/args/norm.h"
#include "worker/trainer/kernels/args/rope.h"
#include "worker/trainer/kernels/args/row_groups.h"

// The CUDA back end: libtorch's operators for matmuls and attention, and the kernels in bodies/ for
// what is bound by memory. None of them waits for the device. The headers in kernels/ state
// the contracts.
namespace ballast::kernels::cuda {

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input);
void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient);

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step);

// These choose among cuDNN, FlashAttention 2 and the memory-efficient kernel.
Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options);
AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& forward, const at::Tensor& output_gradient);

Permutation SortByGroup(const at::Tensor& keys, int64_t groups);
void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows);
void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens);
at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens);

at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse);
at::Tensor LogSumExp(const at::Tensor& logits);

// Uses cuBLAS, and the reference back end for the mixtures of types that cuBLAS lacks.
void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

// Whether libtorch's grouped GEMM takes these two operands without reading the groups on the host.
// The next two functions need that.
bool CanGroup(const at::Tensor& rows, const at::Tensor& other, const RowGroups& groups);
at::Tensor GroupedMatmul(const at::Tensor& rows, const at::Tensor& weights,
                         const RowGroups& groups);
void AddGroupedWeightGradient(const at::Tensor& left, const at::Tensor& right,
                              const RowGroups& groups, const at::Tensor& out);

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias);
at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient);

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual);

at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, float direction,
                        const at::Tensor& positions);

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total);
at::Tensor SumOfSquares(std::span<const at::Tensor> vectors);

at::Tensor TopK(const at::Tensor& scores, int64_t k);

}  // namespace ballast::kernels::cuda
