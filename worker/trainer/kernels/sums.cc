#include "worker/trainer/kernels/sums.h"

#include <ATen/ops/_unique.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/kernels/cpu/elementwise.h"
#include "worker/trainer/kernels/cpu/rows.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::kernels {

using layout::kBlock;

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out) {
  if (!UseTunedForm(out)) {
    const at::Tensor sum = Zeros(out.sizes(), out.options().dtype(at::kFloat));
    for (const at::Tensor& part : parts) sum.add_(part);
    out.copy_(sum);
    return;
  }
  std::vector<cpu::Array> arrays;
  arrays.reserve(parts.size());
  for (const at::Tensor& part : parts) arrays.push_back(ArrayOf(part));
  cpu::WeightedSum(arrays, nullptr, ArrayOf(out), out.numel());
}

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total) {
  if (!UseTunedForm(matrix)) {
    total.add_(matrix.sum(0, /*keepdim=*/false, at::kFloat));
    return;
  }
  const int64_t height = matrix.size(0);
  const int64_t width = matrix.size(1);
  const at::Tensor sums = Zeros({width}, at::kFloat);
  const cpu::Array rows = ArrayOf(matrix);
  const cpu::Array sum = ArrayOf(sums);
  const cpu::Array out = ArrayOf(total);
  ParallelRanges(width, height, [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < height; ++row) {
      cpu::Convert(rows + (row * width + begin), sum + begin, end - begin, /*accumulate=*/true);
    }
    cpu::Convert(sum + begin, out + begin, end - begin, /*accumulate=*/true);
  });
}

void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table) {
  if (!UseTunedForm(rows)) {
    const auto [distinct, place] = at::_unique(indices, /*sorted=*/true, /*return_inverse=*/true);
    const at::Tensor sums = table.index_select(0, distinct).to(at::kFloat);
    table.index_copy_(0, distinct, sums.index_add_(0, place, rows.to(at::kFloat)).type_as(table));
    return;
  }
  const int64_t width = rows.size(1);
  const auto index = indices.accessor<int64_t, 1>();
  std::vector<std::pair<int64_t, int64_t>> order(rows.size(0));  // Index and row.
  for (int64_t row = 0; row < rows.size(0); ++row) order[row] = {index[row], row};
  std::ranges::sort(order);
  const cpu::Array from = ArrayOf(rows);
  const cpu::Array to = ArrayOf(table);
  std::vector<cpu::Array> parts;
  for (size_t i = 0; i < order.size(); ++i) {
    parts.push_back(from + order[i].second * width);
    if (i + 1 < order.size() && order[i + 1].first == order[i].first) continue;
    parts.push_back(to + order[i].first * width);
    cpu::WeightedSum(parts, nullptr, parts.back(), width);
    parts.clear();
  }
}

void AddSquares(const at::Tensor& values, ExactSum& sum) {
  if (!UseTunedForm(values)) {
    const at::Tensor blocks = values.view({-1, kBlock}).to(at::kFloat).square().sum(1).cpu();
    for (const float block : std::span(blocks.data_ptr<float>(), blocks.numel())) sum.Add(block);
    return;
  }
  const cpu::Array all = ArrayOf(values);
  std::mutex mutex;
  ParallelRanges(values.numel() / kBlock, kBlock, [&](int64_t begin, int64_t end) {
    ExactSum part;
    for (int64_t block = begin; block < end; ++block) {
      part.Add(cpu::Dot(all + block * kBlock, all + block * kBlock, kBlock));
    }
    const std::scoped_lock lock(mutex);
    sum.AddWords(part.words());
  });
}

}  // namespace ballast::kernels
