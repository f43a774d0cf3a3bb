#include "worker/trainer/kernels/cpu/matmul.h"

#include <ATen/Parallel.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <vector>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/matmul.h"

namespace ballast::kernels::cpu {
namespace {

Bf16Matmul FastestBf16Matmul() {
  if (__builtin_cpu_supports("amx-bf16")) return Bf16Matmul::kOneDnn;
  return simd::HasBf16DotProduct() ? Bf16Matmul::kPaired : Bf16Matmul::kWidened;
}

std::atomic<Bf16Matmul>& ChosenBf16Matmul() {
  static std::atomic method = FastestBf16Matmul();
  return method;
}

bool IsFloat(const at::Tensor& matrix) { return matrix.scalar_type() == at::kFloat; }
bool IsTransposed(const at::Tensor& matrix) { return matrix.size(1) > 1 && matrix.stride(1) != 1; }

// Cuts the output into tiles of bounded size, if possible the same number for each thread.
class Tiling {
 public:
  Tiling(int64_t rows, int64_t columns, int64_t threads)
      : down_(layout::CeilDiv(rows, layout::kMatmulRows)),
        across_(layout::CeilDiv(columns, layout::kMatmulColumns)) {
    while (count() % threads != 0 && count() < kTilesThatEvenOut * threads) {
      ++(rows * across_ > columns * down_ ? down_ : across_);
    }
    rows_ = layout::RoundUp(layout::CeilDiv(rows, down_), simd::kRowsAtOnce);
    columns_ = layout::RoundUp(layout::CeilDiv(columns, across_), simd::kColumnsAtOnce);
  }

  int64_t count() const { return down_ * across_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

 private:
  static constexpr int64_t kTilesThatEvenOut = 8;

  int64_t down_;
  int64_t across_;
  int64_t rows_;
  int64_t columns_;
};

// Each thread copies its own operands into its own cache, and waits for no other.
void MatmulsInTiles(std::span<const MatmulOperands> all, Into into, bool in_pairs) {
  constexpr int64_t kLeastWorkPerThread = 1 << 18;
  const auto work = [](const simd::MatmulArgs& args) {  // It is counted in multiply-adds.
    return args.out.rows * args.out.columns * args.left.columns;
  };
  std::vector<simd::MatmulArgs> wholes;
  int64_t total = 0;
  for (const auto& [left, right, out] : all) {
    wholes.push_back({MatrixOf(left), MatrixOf(right), RowsOf(out), into == Into::kAdd});
    total += work(wholes.back());
  }
  const int64_t threads =
      std::clamp<int64_t>(total / kLeastWorkPerThread, 1, at::get_num_threads());
  // The largest come first, so that the small ones even out the threads. A small one is not split.
  std::ranges::sort(wholes, std::greater(), work);
  std::vector<simd::MatmulArgs> tiles;
  for (const simd::MatmulArgs& whole : wholes) {
    const Matrix& out = whole.out;
    const Tiling tiling(out.rows, out.columns, work(whole) * 2 * threads > total ? threads : 1);
    for (int64_t row = 0; row < out.rows; row += tiling.rows()) {
      for (int64_t column = 0; column < out.columns; column += tiling.columns()) {
        tiles.push_back(
            {whole.left.Rows(row, tiling.rows()), whole.right.Columns(column, tiling.columns()),
             out.Rows(row, tiling.rows()).Columns(column, tiling.columns()), whole.accumulate});
      }
    }
  }
  ForEachTask(std::ssize(tiles), threads,
              [&](int64_t tile) { simd::Matmul(tiles[tile], in_pairs); });
}

// Copies or adds between fp32 and bf16 matrices whose rows may be strided.
void ConvertRows(const at::Tensor& from, const at::Tensor& to, bool accumulate = false) {
  if (from.numel() == 0) return;
  const Array source = ArrayOf(from.select(0, 0));
  const Array target = ArrayOf(to.select(0, 0));
  const int64_t width = from.size(1);
  const int64_t source_stride = from.stride(0);
  const int64_t target_stride = to.stride(0);
  ForEachRow(from.size(0), width, [&](int64_t row) {
    simd::Convert(source + row * source_stride, target + row * target_stride, width, accumulate);
  });
}

// Pads the matrix with zeros to the given size. A transposed view stays transposed.
at::Tensor Padded(const at::Tensor& matrix, int64_t rows, int64_t columns) {
  if (matrix.size(0) == rows && matrix.size(1) == columns) return matrix;
  if (IsTransposed(matrix)) return Padded(matrix.t(), columns, rows).t();
  at::Tensor copy = at::zeros({rows, columns}, matrix.options());
  ConvertRows(matrix, copy);
  return copy;
}

void MatmulByOneDnn(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out,
                    Into into) {
  // oneDNN compiles and keeps a kernel for every shape, and experts see ever new row counts.
  constexpr int64_t kShapeMultiple = 32;
  constexpr int64_t kTile = 1024;  // This bounds the temporary result.
  const int64_t inner = layout::RoundUp(left.size(1), kShapeMultiple);
  for (int64_t row = 0; row < out.size(0); row += kTile) {
    const at::Tensor rows = left.slice(0, row, row + kTile);
    const at::Tensor a = Padded(rows, layout::RoundUp(rows.size(0), kShapeMultiple), inner);
    for (int64_t column = 0; column < out.size(1); column += kTile) {
      at::Tensor part = out.slice(0, row, row + kTile).slice(1, column, column + kTile);
      const at::Tensor b = Padded(right.slice(1, column, column + kTile), inner, part.size(1));
      if (into == Into::kReplace && !IsFloat(part) && part.is_contiguous() &&
          a.size(0) == part.size(0)) {
        at::mm_out(part, a, b);
      } else {
        ConvertRows(at::mm(a, b).narrow(0, 0, part.size(0)), part, into == Into::kAdd);
      }
    }
  }
}

}  // namespace

Bf16Matmul CurrentBf16Matmul() { return ChosenBf16Matmul(); }
void SetBf16Matmul(Bf16Matmul method) { ChosenBf16Matmul() = method; }

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  Matmuls(std::array{MatmulOperands{left, right, out}}, into);
}

void Matmuls(std::span<const MatmulOperands> all, Into into) {
  if (all.empty()) return;
  const bool both_bf16 = !IsFloat(all.front().left) && !IsFloat(all.front().right);
  if (both_bf16 && ChosenBf16Matmul() == Bf16Matmul::kOneDnn) {
    for (const auto& [left, right, out] : all) MatmulByOneDnn(left, right, out, into);
  } else {
    MatmulsInTiles(all, into, both_bf16 && ChosenBf16Matmul() == Bf16Matmul::kPaired);
  }
}

}  // namespace ballast::kernels::cpu
