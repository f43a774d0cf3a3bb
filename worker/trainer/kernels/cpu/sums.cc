#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "layout/state_layout.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels::cpu {

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out) {
  std::vector<Array> arrays;
  arrays.reserve(parts.size());
  for (const at::Tensor& part : parts) arrays.push_back(ArrayOf(part));
  simd::WeightedSum(arrays, nullptr, ArrayOf(out), out.numel());
}

void AddColumnSums(const at::Tensor& matrix, const at::Tensor& total) {
  const int64_t height = matrix.size(0);
  const int64_t width = matrix.size(1);
  const at::Tensor sums = at::zeros({width}, at::kFloat);
  const Array rows = ArrayOf(matrix);
  const Array sum = ArrayOf(sums);
  const Array out = ArrayOf(total);
  ParallelRanges(width, height, [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < height; ++row) {
      simd::Convert(rows + (row * width + begin), sum + begin, end - begin, /*accumulate=*/true);
    }
    simd::Convert(sum + begin, out + begin, end - begin, /*accumulate=*/true);
  });
}

void AddRowsAt(const at::Tensor& rows, const at::Tensor& indices, const at::Tensor& table) {
  const int64_t width = rows.size(1);
  const auto index = indices.accessor<int64_t, 1>();
  std::vector<std::pair<int64_t, int64_t>> order(rows.size(0));  // Pairs of index and row.
  for (int64_t row = 0; row < rows.size(0); ++row) order[row] = {index[row], row};
  std::ranges::sort(order);
  const Array from = ArrayOf(rows);
  const Array to = ArrayOf(table);
  std::vector<Array> parts;
  for (size_t i = 0; i < order.size(); ++i) {
    parts.push_back(from + order[i].second * width);
    if (i + 1 < order.size() && order[i + 1].first == order[i].first) continue;
    parts.push_back(to + order[i].first * width);
    simd::WeightedSum(parts, nullptr, parts.back(), width);
    parts.clear();
  }
}

at::Tensor SumOfSquares(std::span<const at::Tensor> vectors) {
  using layout::kBlockElements;
  ExactSum sum;
  std::mutex mutex;
  for (const at::Tensor& values : vectors) {
    const Array all = ArrayOf(values);
    ParallelRanges(
        values.numel() / kBlockElements, kBlockElements, [&](int64_t begin, int64_t end) {
          constexpr int64_t kBlocksAtOnce = 256;
          std::array<float, kBlocksAtOnce> squares{};
          ExactSum part;
          for (int64_t first = begin; first < end; first += kBlocksAtOnce) {
            const std::span some = std::span(squares).first(std::min(kBlocksAtOnce, end - first));
            simd::SumSquaresByBlock(all + first * kBlockElements, some);
            for (const float square : some) part.Add(square);
          }
          const std::scoped_lock lock(mutex);
          sum.AddWords(part.words());
        });
  }
  return at::tensor(at::IntArrayRef(sum.words().data(), ExactSum::kWords), at::kLong);
}

}  // namespace ballast::kernels::cpu
