#include "worker/trainer/kernels/sums.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>
#include <vector>

#include "layout/state_layout.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels {
namespace {

using layout::kBlock;

// `ExactSum::Add` in tensors, so that only the words leave the device.
ExactSum PlainSumOfSquares(std::span<const at::Tensor> vectors) {
  constexpr int64_t kLeadingOne = int64_t{1} << ExactSum::kFractionBits;
  const at::Tensor words =
      at::zeros({ExactSum::kWords}, vectors.front().options().dtype(at::kLong));
  for (const at::Tensor& values : vectors) {
    const at::Tensor norms =
        at::linalg_vector_norm(values.view({-1, kBlock}), 2, 1, /*keepdim=*/false, at::kFloat);
    const at::Tensor bits = norms.square().view(at::kInt).to(at::kLong);
    const at::Tensor exponents = bits.bitwise_right_shift(ExactSum::kFractionBits) & 0xFF;
    words.index_add_(0, exponents.clamp_min(1),
                     (bits & (kLeadingOne - 1)) + (exponents > 0) * kLeadingOne);
  }
  const at::Tensor on_host = words.cpu();
  ExactSum sum;
  sum.AddWords({on_host.const_data_ptr<int64_t>(), ExactSum::kWords});
  return sum;
}

}  // namespace

void SumInOrder(std::span<const at::Tensor> parts, const at::Tensor& out) {
  if (!UsesCpuBackend(out)) {
    const at::Tensor sum = at::zeros(out.sizes(), out.options().dtype(at::kFloat));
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
  if (!UsesCpuBackend(matrix)) {
    total.add_(matrix.sum(0, /*keepdim=*/false, at::kFloat));
    return;
  }
  const int64_t height = matrix.size(0);
  const int64_t width = matrix.size(1);
  const at::Tensor sums = at::zeros({width}, at::kFloat);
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
  if (!UsesCpuBackend(rows)) {
    // An index's rows meet at its first place in sorted order, and all then write the same sum.
    // Listing the distinct indices would wait for the device.
    const at::Tensor place = at::searchsorted(std::get<0>(indices.sort()), indices);
    const at::Tensor sums = at::zeros(rows.sizes(), rows.options().dtype(at::kFloat));
    sums.index_put_({place}, rows.to(at::kFloat), /*accumulate=*/true);
    table.index_copy_(
        0, indices, (sums.index_select(0, place) + table.index_select(0, indices)).type_as(table));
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

ExactSum SumOfSquares(std::span<const at::Tensor> vectors) {
  if (vectors.empty()) return {};
  if (!UsesCpuBackend(vectors.front())) return PlainSumOfSquares(vectors);
  ExactSum sum;
  std::mutex mutex;
  for (const at::Tensor& values : vectors) {
    const cpu::Array all = ArrayOf(values);
    ParallelRanges(values.numel() / kBlock, kBlock, [&](int64_t begin, int64_t end) {
      constexpr int64_t kBlocksAtOnce = 256;
      std::array<float, kBlocksAtOnce> squares{};
      ExactSum part;
      for (int64_t first = begin; first < end; first += kBlocksAtOnce) {
        const std::span some = std::span(squares).first(std::min(kBlocksAtOnce, end - first));
        cpu::SumSquaresByBlock(all + first * kBlock, some);
        for (const float square : some) part.Add(square);
      }
      const std::scoped_lock lock(mutex);
      sum.AddWords(part.words());
    });
  }
  return sum;
}

}  // namespace ballast::kernels
