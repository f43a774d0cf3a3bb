#include "worker/trainer/kernels/matmul.h"

#include <ATen/Parallel.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <atomic>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/matmul.h"

namespace ballast::kernels {
namespace {

Bf16Matmul FastestMethod() {
  if (__builtin_cpu_supports("amx-bf16")) return Bf16Matmul::kLibrary;
  return cpu::MultipliesPairs() ? Bf16Matmul::kPaired : Bf16Matmul::kWidened;
}

std::atomic<Bf16Matmul>& Method() {
  static std::atomic method = FastestMethod();
  return method;
}

bool IsFloat(const at::Tensor& matrix) { return matrix.scalar_type() == at::kFloat; }
bool IsTransposed(const at::Tensor& matrix) { return matrix.size(1) > 1 && matrix.stride(1) != 1; }

// How the output is cut: into tiles of bounded size, as many for each of `threads`.
class Tiling {
 public:
  Tiling(int64_t rows, int64_t columns, int64_t threads)
      : down_(layout::CeilDiv(rows, layout::kMatmulRows)),
        across_(layout::CeilDiv(columns, layout::kMatmulColumns)) {
    while (count() % threads != 0 && count() < kTilesThatEvenOut * threads) {
      ++(rows * across_ > columns * down_ ? down_ : across_);
    }
    rows_ = layout::RoundUp(layout::CeilDiv(rows, down_), cpu::kRowsAtOnce);
    columns_ = layout::RoundUp(layout::CeilDiv(columns, across_), cpu::kColumnsAtOnce);
  }

  int64_t count() const { return down_ * across_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t FirstRow(int64_t tile) const { return tile / across_ * rows_; }
  int64_t FirstColumn(int64_t tile) const { return tile % across_ * columns_; }

 private:
  static constexpr int64_t kTilesThatEvenOut = 8;

  int64_t down_;
  int64_t across_;
  int64_t rows_;
  int64_t columns_;
};

// Each thread copies its own operands into its own cache, and waits for no other.
void MultiplyTuned(const cpu::Product& whole, bool in_pairs) {
  constexpr int64_t kLeastWorkPerThread = 1 << 18;  // In multiplications.
  const cpu::Matrix& out = whole.out;
  const int64_t threads = std::clamp<int64_t>(
      out.rows * out.columns * whole.left.columns / kLeastWorkPerThread, 1, at::get_num_threads());
  const Tiling tiling(out.rows, out.columns, threads);
  ForEachTask(tiling.count(), threads, [&](int64_t tile) {
    const int64_t row = tiling.FirstRow(tile);
    const int64_t column = tiling.FirstColumn(tile);
    if (row >= out.rows || column >= out.columns) return;
    cpu::Matmul({whole.left.Rows(row, tiling.rows()), whole.right.Columns(column, tiling.columns()),
                 out.Rows(row, tiling.rows()).Columns(column, tiling.columns()), whole.accumulate},
                in_pairs);
  });
}

// The matrix with zeros around it. It keeps its order in memory.
at::Tensor Padded(const at::Tensor& matrix, int64_t rows, int64_t columns) {
  if (matrix.size(0) == rows && matrix.size(1) == columns) return matrix;
  if (IsTransposed(matrix)) return Padded(matrix.t(), columns, rows).t();
  at::Tensor copy = at::zeros({rows, columns}, matrix.options());
  ConvertRows(matrix, copy);
  return copy;
}

void MultiplyByLibrary(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out,
                       Into into) {
  // oneDNN compiles and keeps a kernel for every shape, and experts see ever new row counts.
  constexpr int64_t kShapeMultiple = 32;
  constexpr int64_t kTile = 1024;  // Bounds the temporary result.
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

// cuBLAS sums in fp32, and adds to an fp32 output without rounding in between.
void MultiplyOnDevice(const at::Tensor& left, const at::Tensor& right, at::Tensor out, Into into) {
  const int beta = into == Into::kAdd ? 1 : 0;
  if (left.scalar_type() == out.scalar_type()) {
    out.addmm_(left, right, beta, /*alpha=*/1);
  } else {
    at::addmm_out(out, out, left, right, at::kFloat, beta, /*alpha=*/1);
  }
}

}  // namespace

Bf16Matmul CurrentBf16Matmul() { return Method(); }
void SetBf16Matmul(Bf16Matmul method) { Method() = method; }

at::ScalarType MatmulOutputType(const at::Tensor& operand) {
  const bool widened = UsesCpuBackend(operand) && Method() == Bf16Matmul::kWidened;
  return widened ? at::kFloat : operand.scalar_type();
}

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  if (left.size(1) == 0 || out.numel() == 0) {
    if (into == Into::kReplace) out.zero_();
    return;
  }
  const tracing::Span span("product", {"rows", out.size(0)}, {"inner", left.size(1)},
                           {"columns", out.size(1)});
  const bool both_bf16 = !IsFloat(left) && !IsFloat(right);
  if (UsesCudaBackend(out) && (both_bf16 || (IsFloat(left) && IsFloat(right) && IsFloat(out)))) {
    MultiplyOnDevice(left, right, out, into);
  } else if (!UsesCpuBackend(out)) {
    const at::Tensor product = left.to(at::kFloat).mm(right.to(at::kFloat));
    into == Into::kAdd ? out.add_(product) : out.copy_(product);
  } else if (both_bf16 && Method() == Bf16Matmul::kLibrary) {
    MultiplyByLibrary(left, right, out, into);
  } else {
    TORCH_CHECK(!IsTransposed(out), "A product's output got strides ", out.strides());
    MultiplyTuned({MatrixOf(left), MatrixOf(right), MatrixOf(out), into == Into::kAdd},
                  both_bf16 && Method() == Bf16Matmul::kPaired);
  }
}

at::Tensor Matmul(const at::Tensor& left, const at::Tensor& right, at::ScalarType type) {
  at::Tensor out = at::empty({left.size(0), right.size(1)}, left.options().dtype(type));
  Matmul(left, right, out, Into::kReplace);
  return out;
}

}  // namespace ballast::kernels
