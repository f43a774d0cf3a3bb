#include "worker/trainer/kernels/grouped_matmul.h"

#include <ATen/ops/empty.h>

#include <vector>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {
namespace {

// Runs `operands_of(group, rows)` for each group that has rows. It reads the groups on the host.
template <typename OperandsOf>
void MatmulByGroup(const RowGroups& groups, Into into, const OperandsOf& operands_of) {
  std::vector<MatmulOperands> all;
  for (int64_t group = 0; group < groups.size(); ++group) {
    const layout::Range rows = groups[group];
    const auto own_rows = [rows](const at::Tensor& matrix) {
      return matrix.slice(0, rows.begin, rows.end);
    };
    if (!rows.empty()) all.push_back(operands_of(group, own_rows));
  }
  if (UsesCpuBackend(groups.ends())) return cpu::Matmuls(all, into);
  const auto matmul = UsesCudaBackend(groups.ends()) ? cuda::Matmul : reference::Matmul;
  for (const auto& [left, right, out] : all) matmul(left, right, out, into);
}

}  // namespace

at::Tensor GroupedMatmul(const at::Tensor& rows, const at::Tensor& weights,
                         const RowGroups& groups) {
  const tracing::Span span("product", {"rows", rows.size(0)}, {"inner", rows.size(1)},
                           {"columns", weights.size(2)});
  if (UsesCudaBackend(rows) && cuda::CanGroup(rows, weights, groups))
    return cuda::GroupedMatmul(rows, weights, groups);
  at::Tensor out = at::empty({rows.size(0), weights.size(2)}, rows.options());
  MatmulByGroup(groups, Into::kReplace, [&](int64_t group, const auto& own_rows) {
    return MatmulOperands{own_rows(rows), weights[group], own_rows(out)};
  });
  return out;
}

void AddGroupedWeightGradient(const at::Tensor& left, const at::Tensor& right,
                              const RowGroups& groups, const at::Tensor& out) {
  const tracing::Span span("product", {"rows", left.size(1)}, {"inner", left.size(0)},
                           {"columns", right.size(1)});
  if (UsesCudaBackend(left) && cuda::CanGroup(left, right, groups))
    return cuda::AddGroupedWeightGradient(left, right, groups, out);
  MatmulByGroup(groups, Into::kAdd, [&](int64_t group, const auto& own_rows) {
    return MatmulOperands{own_rows(left).t(), own_rows(right), out[group]};
  });
}

}  // namespace ballast::kernels
