#include "worker/trainer/kernels/product.h"

#include <ATen/Parallel.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/mm.h>

#include <atomic>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::kernels {
namespace {

using layout::kProductDepth;
using layout::kProductTile;

// oneDNN compiles and keeps a bf16 kernel for every shape, and experts see ever new row counts.
constexpr int64_t kShapeMultiple = 32;

// In multiplications.
constexpr int64_t kLeastThreadedWork = 1 << 18;

std::atomic<Bf16Products>& Method() {
  static std::atomic method =
      __builtin_cpu_supports("avx512bf16") ? Bf16Products::kNative : Bf16Products::kWidened;
  return method;
}

bool IsFloat(const at::Tensor& matrix) { return matrix.scalar_type() == at::kFloat; }
bool IsTransposed(const at::Tensor& matrix) { return matrix.size(1) > 1 && matrix.stride(1) != 1; }

// The matrix as `type`, padded with zeros to [rows, columns]. It keeps its order in memory.
at::Tensor Prepared(const at::Tensor& matrix, at::ScalarType type, int64_t rows, int64_t columns) {
  const bool same_size = matrix.size(0) == rows && matrix.size(1) == columns;
  if (same_size && matrix.scalar_type() == type) return matrix;
  if (IsTransposed(matrix)) return Prepared(matrix.t(), type, columns, rows).t();
  at::Tensor copy = same_size ? Empty({rows, columns}, type) : Zeros({rows, columns}, type);
  ConvertRows(matrix, copy);
  return copy;
}

at::Tensor Widened(const at::Tensor& matrix) {
  return Prepared(matrix, at::kFloat, matrix.size(0), matrix.size(1));
}

void MultiplyWidened(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out,
                     Into into) {
  at::Tensor sum = IsFloat(out) ? out : Empty(out.sizes(), at::kFloat);
  const bool keep_sum = IsFloat(out) && into == Into::kAdd;
  for (int64_t inner = 0; inner < left.size(1); inner += kProductDepth) {
    const int64_t end = inner + kProductDepth;
    at::cpu::addmm_(sum, Widened(left.slice(1, inner, end)), Widened(right.slice(0, inner, end)),
                    /*beta=*/keep_sum || inner > 0 ? 1 : 0, /*alpha=*/1);
  }
  if (!IsFloat(out)) ConvertRows(sum, out, into == Into::kAdd);
}

void MultiplyNative(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out,
                    Into into) {
  const int64_t rows = layout::RoundUp(left.size(0), kShapeMultiple);
  const int64_t inner = layout::RoundUp(left.size(1), kShapeMultiple);
  const at::Tensor a = Prepared(left, at::kBFloat16, rows, inner);
  const at::Tensor b = Prepared(right, at::kBFloat16, inner, right.size(1));
  if (into == Into::kReplace && !IsFloat(out) && out.is_contiguous() && rows == out.size(0)) {
    at::Tensor result = out;
    at::mm_out(result, a, b);
  } else {
    ConvertRows(at::mm(a, b).narrow(0, 0, out.size(0)), out, into == Into::kAdd);
  }
}

// How the output is cut: into tiles of bounded size, as many for each of `threads`.
class Tiling {
 public:
  Tiling(const at::Tensor& out, int64_t threads)
      : down_(layout::CeilDiv(out.size(0), kProductTile)),
        across_(layout::CeilDiv(out.size(1), kProductTile)) {
    while (count() % threads != 0 && count() < kTilesThatEvenOut * threads) {
      ++(out.size(0) * across_ > out.size(1) * down_ ? down_ : across_);
    }
    rows_ = layout::RoundUp(layout::CeilDiv(out.size(0), down_), kShapeMultiple);
    columns_ = layout::RoundUp(layout::CeilDiv(out.size(1), across_), kShapeMultiple);
  }

  int64_t count() const { return down_ * across_; }
  at::Tensor Rows(const at::Tensor& matrix, int64_t tile) const {
    return matrix.slice(0, tile / across_ * rows_, (tile / across_ + 1) * rows_);
  }
  at::Tensor Columns(const at::Tensor& matrix, int64_t tile) const {
    return matrix.slice(1, tile % across_ * columns_, (tile % across_ + 1) * columns_);
  }

 private:
  static constexpr int64_t kTilesThatEvenOut = 8;

  int64_t down_;
  int64_t across_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

Bf16Products CurrentBf16Products() { return Method(); }
void SetBf16Products(Bf16Products method) { Method() = method; }

at::ScalarType ProductType(const at::Tensor& operand) {
  const bool widened = UseTunedForm(operand) && Method() == Bf16Products::kWidened;
  return widened ? at::kFloat : operand.scalar_type();
}

void Multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  if (left.size(1) == 0 || out.numel() == 0) {
    if (into == Into::kReplace) out.zero_();
    return;
  }
  if (!UseTunedForm(out)) {
    const at::Tensor product = left.to(at::kFloat).mm(right.to(at::kFloat));
    into == Into::kAdd ? out.add_(product) : out.copy_(product);
    return;
  }
  // oneDNN threads a bf16 product well. An fp32 one is faster with a tile on each thread, which
  // then widens its own operands into its own cache and waits for no other.
  const bool native = Method() == Bf16Products::kNative && !IsFloat(left) && !IsFloat(right);
  const bool threaded = !native && out.numel() * left.size(1) >= kLeastThreadedWork;
  const Tiling tiling(out, threaded ? at::get_num_threads() : 1);
  at::parallel_for(0, tiling.count(), threaded ? 1 : tiling.count(),
                   [&](int64_t begin, int64_t end) {
                     for (int64_t tile = begin; tile < end; ++tile) {
                       const at::Tensor part = tiling.Rows(tiling.Columns(out, tile), tile);
                       if (part.numel() == 0) continue;
                       (native ? MultiplyNative : MultiplyWidened)(
                           tiling.Rows(left, tile), tiling.Columns(right, tile), part, into);
                     }
                   });
}

at::Tensor Multiply(const at::Tensor& left, const at::Tensor& right, at::ScalarType type) {
  at::Tensor out = Empty({left.size(0), right.size(1)}, left.options().dtype(type));
  Multiply(left, right, out, Into::kReplace);
  return out;
}

}  // namespace ballast::kernels
