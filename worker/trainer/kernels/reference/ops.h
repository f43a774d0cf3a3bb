#pragma once

#include <cstdint>
#include <span>

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"
#include "layout/random_key.h"
#include "worker/trainer/kernels/args/adamw.h"
#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/kernels/args/dropout.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/kernels/args/matmul.h"
#include "worker/trainer/kernels/args/norm.h"
#include "worker/trainer/kernels/args/rope.h"
#include "worker/trainer/kernels/args/row_groups.h"

// The reference back end: each operation in ordinary ATen calls, which run on any device. It is the
// oracle of the tests, and what `--kernels reference` trains with. The headers in
// kernels/ state the contracts.
namespace ballast::kernels::reference {

at::Tensor Activate(layout::ActivationSpec activation, const at::Tensor& input);
void ActivateBackwardInPlace(layout::ActivationSpec activation, const at::Tensor& input,
                             const at::Tensor& output_gradient);

void AdamW(std::span<const AdamWTensors> tensors, const AdamWStep& step);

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

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into);

at::Tensor Normalize(const NormSpec& spec, const at::Tensor& input, const at::Tensor& weight,
                     const at::Tensor& bias);
at::Tensor NormalizeBackward(const NormSpec& spec, const at::Tensor& input,
                             const at::Tensor& weight, const at::Tensor& output_gradient,
                             const at::Tensor& weight_gradient, const at::Tensor& bias_gradient);

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual);

// The two keys give the uniform values of the Box-Muller transform.
void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                double deviation, const at::Tensor& output);

// Applies RoPE to all dimensions of each head, pairing i with i + head_dim / 2. `direction` is 1,
// or -1 for the inverse rotation.
at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, float direction,
                        const at::Tensor& positions);

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out);
void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total);
void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table);
at::Tensor SumOfSquares(std::span<const at::Tensor> vectors);

at::Tensor TopK(const at::Tensor& scores, int64_t k);

}  // namespace ballast::kernels::reference
