#pragma once

#include <span>

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/exact_sum.h"

namespace ballast::kernels {

// Computes out = parts[0] + parts[1] + ..., in that order and in fp32. `out` may be one of the
// parts. It uses only the calling thread, since the backward pass may be using the other cores.
void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out);

// Adds matrix.sum(0), computed in fp32, to `total`. This is the gradient of a bias.
void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total);

// Computes table[indices[i]] += rows[i], like index_add_. The rows of one index are summed in fp32
// and in order, and then added once.
void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table);

// Sums the squares of each block of `layout::kBlockElements` values in fp32, and adds those sums
// exactly, so the result does not depend on how the blocks are sharded. The lengths are whole
// blocks, and there is at least one vector. The result has the words of an `ExactSum`. It stays on
// the vectors' device, where such results can be added.
at::Tensor SumOfSquares(std::span<const at::Tensor> vectors);
// It waits for the device.
ExactSum ReadExactSum(const at::Tensor& words);

}  // namespace ballast::kernels
