#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/trainer/kernels/args/row_groups.h"

// The permute and unpermute steps of an MoE layer. `Permute` and `Combine` are each other's
// backward pass. `row_of` is as in `Permutation`, and a pair without a row counts for nothing.
// `weights` is fp32 [tokens, choices], or undefined for weights of 1. `tokens` and `rows` are
// matrices of one type and width, and may be ranges of columns of wider ones.
namespace ballast::kernels {

// Sorts the pairs of int64 `keys`, [tokens, choices], by key and then by position. Keys outside
// [0, groups) are left out.
Permutation SortByGroup(const at::Tensor& keys, int64_t groups);

// Computes rows[row_of[t, j]] = weights[t, j] * tokens[t], and leaves any other row undefined.
void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows);

// Computes tokens[t] = sum over j of weights[t, j] * rows[row_of[t, j]], in order of j and in fp32.
// The sum therefore does not depend on where the rows lie.
void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens);

// Returns the dot product of tokens[t] and rows[row_of[t, j]], as fp32 [tokens, choices]. It is the
// gradient of `Combine`'s weights.
at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens);

}  // namespace ballast::kernels
