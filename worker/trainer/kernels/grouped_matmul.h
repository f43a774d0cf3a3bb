#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/row_groups.h"

// Grouped GEMM: a matmul for each group of rows. The groups' matrices may lie any distance apart.
// On the CPU, a group's result does not depend on the other groups.
namespace ballast::kernels {

// Returns out[group] = rows[group] x weights[g] for each group g, as [rows, outputs] in the rows'
// type. `weights` is [groups, inputs, outputs], and may be a transposed view. Rows that follow the
// last group are not read, and are undefined in the result.
at::Tensor GroupedMatmul(const at::Tensor& rows, const at::Tensor& weights,
                         const RowGroups& groups);

// Computes out[g] += left[group]^T x right[group] for each group g, which is the gradient of a
// weight. `out` is [groups, left's columns, right's columns], in fp32 or bf16.
void AddGroupedWeightGradient(const at::Tensor& left, const at::Tensor& right,
                              const RowGroups& groups, const at::Tensor& out);

}  // namespace ballast::kernels
