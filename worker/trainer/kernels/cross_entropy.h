#pragma once

#include <ATen/core/Tensor.h>

namespace ballast::kernels {

// Returns each row's loss in fp32, and replaces `logits` [rows, vocabulary] by the gradient of
// `gradient_scale` times their sum. `labels` are int64.
//
// With a vocabulary-parallel output layer, `other_ranks_lse` is each row's `LogSumExp` over
// the other ranks' columns. A label may then lie outside these columns, and its row's loss is left
// to the rank that has it.
at::Tensor CrossEntropyInPlace(const at::Tensor& logits, const at::Tensor& labels,
                               double gradient_scale, const at::Tensor& other_ranks_lse = {});

// Returns log(sum(exp(row))) for each row, in fp32.
at::Tensor LogSumExp(const at::Tensor& logits);

}  // namespace ballast::kernels
