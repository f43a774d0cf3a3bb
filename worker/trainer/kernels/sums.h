#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "worker/trainer/kernels/args/exact_sum.h"

namespace ballast::kernels {

// out = parts[0] + parts[1] + ..., in that order and in fp32. `out` may be one of the parts.
// It stays on the calling thread, which shares the cores with the backward pass.
void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out);

// total += the sum of the matrix's rows, which is made in fp32.
void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total);

// table[indices[i]] += rows[i]. One index's rows are summed in fp32 and in order, then added once.
void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table);

// The exact sum of each `layout::kBlock` values' fp32 sum of squares. The lengths are whole blocks.
ExactSum SumOfSquares(std::span<const at::Tensor> vectors);

}  // namespace ballast::kernels
