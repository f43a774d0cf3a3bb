#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "layout/range.h"
#include "worker/trainer/kernels/arrays/matrix.h"

namespace ballast::kernels::cpu {

// One thread's scratch for matmuls of small matrices, each of which is used many times. An operand
// is prepared once, as a matrix of the 32-bit words that `simd::MatmulInCache` takes.
class CachedMatmul {
 public:
  // Which dimension of an operand is the matmul's inner one.
  enum class Inner { kColumns, kRows };

  // With `in_pairs` operands are rounded to bf16, for the CPU's dot product instruction.
  explicit CachedMatmul(bool in_pairs) : in_pairs_(in_pairs) {}

  int64_t values_per_word() const { return in_pairs_ ? 2 : 1; }

  // Allocates an fp32 matrix, which lasts as long as this object.
  Matrix Scratch(int64_t rows, int64_t columns);
  // Allocates room for the words of an operand of up to that size.
  Matrix Room(int64_t rows, int64_t columns, Inner inner);

  // Returns the operand's words, which it puts in `room`.
  Matrix Prepare(const Matrix& from, Inner inner, const Matrix& room) const;
  // The same for a part of a `Scratch`, which needs no copy unless it is paired.
  Matrix PrepareScratch(const Matrix& from, Inner inner, const Matrix& room) const {
    return in_pairs_ ? Prepare(from, inner, room) : from;
  }
  // These prepare a right operand in new room: the matrix itself, and its transpose.
  Matrix Right(const Matrix& from);
  Matrix TransposedRight(const Matrix& from);
  // The words of some rows of a `Right`. The range must begin at a word.
  Matrix RowsOfRight(const Matrix& right, layout::Range rows) const;

  void Set(const Matrix& left, const Matrix& right, const Matrix& out) const;
  void Add(const Matrix& left, const Matrix& right, const Matrix& out) const;

 private:
  int64_t Words(int64_t values) const { return layout::CeilDiv(values, values_per_word()); }

  bool in_pairs_;
  std::vector<at::Tensor> scratch_;
};

// Copies between fp32 and bf16 matrices whose rows are contiguous.
void CopyMatrix(const Matrix& from, const Matrix& to);

}  // namespace ballast::kernels::cpu
