#include "worker/trainer/kernels/permute.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

Permutation SortByGroup(const at::Tensor& keys, int64_t groups) {
  const tracing::Span span("sort by expert");
  return Choose(keys, cpu::SortByGroup, cuda::SortByGroup, reference::SortByGroup)(keys, groups);
}

void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows) {
  const tracing::Span span("permute");
  Choose(tokens, cpu::Permute, cuda::Permute, reference::Permute)(tokens, row_of, weights, rows);
}

void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens) {
  const tracing::Span span("combine");
  Choose(tokens, cpu::Combine, cuda::Combine, reference::Combine)(rows, row_of, weights, tokens);
}

at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens) {
  const tracing::Span span("combine backward");
  return Choose(tokens, cpu::RowDots, cuda::RowDots, reference::RowDots)(rows, row_of, tokens);
}

}  // namespace ballast::kernels
