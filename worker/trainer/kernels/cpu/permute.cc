#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <numeric>
#include <vector>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels::cpu {
namespace {

// Calls `body(token, pair, row)` for each pair that has a row.
template <typename Body>
void ForEachPair(const Matrix& tokens, const Matrix& rows, const at::Tensor& row_of,
                 const Body& body) {
  const auto row = row_of.accessor<int64_t, 2>();
  const int64_t choices = row_of.size(1);
  ForEachRow(tokens.rows, choices * tokens.columns, [&](int64_t token) {
    for (int64_t j = 0; j < choices; ++j) {
      if (row[token][j] >= 0)
        body(tokens.At(token, 0), token * choices + j, rows.At(row[token][j], 0));
    }
  });
}

}  // namespace

Permutation SortByGroup(const at::Tensor& keys, int64_t groups) {
  TORCH_CHECK(keys.is_contiguous(), "A kernel got strides ", keys.strides());
  const std::span all(keys.const_data_ptr<int64_t>(), keys.numel());
  const auto has_group = [groups](int64_t key) { return key >= 0 && key < groups; };
  std::vector<int64_t> next_row(groups + 1);
  for (const int64_t key : all) {
    if (has_group(key)) ++next_row[key + 1];
  }
  std::partial_sum(next_row.begin(), next_row.end(), next_row.begin());
  next_row.pop_back();
  const at::Tensor row_of = at::empty(keys.sizes(), at::kLong);
  for (auto* row = row_of.data_ptr<int64_t>(); const int64_t key : all) {
    *row++ = has_group(key) ? next_row[key]++ : -1;
  }
  return {row_of, RowGroups(at::tensor(next_row, at::kInt), next_row)};
}

void Permute(const at::Tensor& tokens, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& rows) {
  const int64_t width = tokens.size(1);
  const auto* const factors = static_cast<const float*>(ArrayOf(weights).data);
  ForEachPair(RowsOf(tokens), RowsOf(rows), row_of, [&](Array token, int64_t pair, Array row) {
    factors != nullptr ? simd::WeightedSum({&token, 1}, factors + pair, row, width)
                       : simd::Convert(token, row, width, /*accumulate=*/false);
  });
}

void Combine(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights,
             const at::Tensor& tokens) {
  const int64_t choices = row_of.size(1);
  const Matrix from = RowsOf(rows);
  const Matrix to = RowsOf(tokens);
  const auto row = row_of.accessor<int64_t, 2>();
  const auto* const all_factors = static_cast<const float*>(ArrayOf(weights).data);
  ParallelRanges(to.rows, choices * to.columns, [&](int64_t begin, int64_t end) {
    std::vector<Array> parts;
    std::vector<float> factors;
    for (int64_t token = begin; token < end; ++token) {
      parts.clear();
      factors.clear();
      for (int64_t j = 0; j < choices; ++j) {
        if (row[token][j] < 0) continue;
        parts.push_back(from.At(row[token][j], 0));
        factors.push_back(all_factors != nullptr ? all_factors[token * choices + j] : 1);
      }
      simd::WeightedSum(parts, factors.data(), to.At(token, 0), to.columns);
    }
  });
}

at::Tensor RowDots(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& tokens) {
  at::Tensor dots = at::empty(row_of.sizes(), at::kFloat).zero_();
  auto* const dot = dots.data_ptr<float>();
  const int64_t width = tokens.size(1);
  ForEachPair(RowsOf(tokens), RowsOf(rows), row_of, [&](Array token, int64_t pair, Array row) {
    dot[pair] = simd::Dot(token, row, width);
  });
  return dots;
}

}  // namespace ballast::kernels::cpu
