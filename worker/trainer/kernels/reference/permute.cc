#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/searchsorted.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {
namespace {

// A pair without a row gets one more row, after the last.
at::Tensor RowOrSpare(const at::Tensor& row_of, int64_t rows) {
  return row_of.masked_fill(row_of < 0, rows).flatten();
}

// Gathers each token's rows, as fp32 [tokens, choices, width].
at::Tensor RowsByToken(const at::Tensor& rows, const at::Tensor& row_of) {
  return at::constant_pad_nd(rows, {0, 0, 0, 1})
      .index_select(0, RowOrSpare(row_of, rows.size(0)))
      .view({row_of.size(0), row_of.size(1), rows.size(1)})
      .to(at::kFloat);
}

}  // namespace

Permutation SortByGroup(const at::Tensor& keys, int64_t groups) {
  const at::Tensor left_out = (keys < 0) | (keys >= groups);
  const auto [sorted, order] = keys.masked_fill(left_out, groups)
                                   .flatten()
                                   .sort(/*stable=*/std::optional(true), 0, /*descending=*/false);
  return {order.argsort().view_as(keys).masked_fill(left_out, -1),
          RowGroups(at::searchsorted(sorted, at::arange(groups, keys.options()), /*out_int32=*/true,
                                     /*right=*/true))};
}

void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows) {
  at::Tensor by_pair = tokens.unsqueeze(1).expand({-1, row_of.size(1), -1});
  if (weights.defined()) by_pair = (by_pair * weights.unsqueeze(2)).type_as(rows);
  const at::Tensor all = at::empty({rows.size(0) + 1, rows.size(1)}, rows.options());
  rows.copy_(all.index_copy_(0, RowOrSpare(row_of, rows.size(0)), by_pair.flatten(0, 1))
                 .narrow(0, 0, rows.size(0)));
}

void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens) {
  const at::Tensor chosen = RowsByToken(rows, row_of);
  tokens.copy_((weights.defined() ? chosen * weights.unsqueeze(2) : chosen).sum(1));
}

at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens) {
  return (tokens.to(at::kFloat).unsqueeze(1) * RowsByToken(rows, row_of)).sum(2);
}

}  // namespace ballast::kernels::reference
