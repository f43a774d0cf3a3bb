#include "worker/trainer/kernels/cpu/cached_matmul.h"

#include <ATen/ops/empty.h>

#include <cstring>

#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/matmul.h"

namespace ballast::kernels::cpu {

// Rows lie an odd number of cache lines apart, so that a column spreads over the whole cache. That
// also leaves the room that a matmul may read past the last column.
Matrix CachedMatmul::Scratch(int64_t rows, int64_t columns) {
  const int64_t stride = (layout::CeilDiv(columns, simd::kWidestVector) | 1) * simd::kWidestVector;
  scratch_.push_back(at::empty({rows * stride + simd::kWidestVector}, at::kFloat));
  return {ArrayOf(scratch_.back()), rows, columns, stride};
}

Matrix CachedMatmul::Room(int64_t rows, int64_t columns, Inner inner) {
  return inner == Inner::kRows ? Scratch(Words(rows), columns) : Scratch(rows, Words(columns));
}

Matrix CachedMatmul::Prepare(const Matrix& from, Inner inner, const Matrix& room) const {
  const bool by_rows = inner == Inner::kRows;
  const Matrix words = room.Rows(0, by_rows ? Words(from.rows) : from.rows)
                           .Columns(0, by_rows ? from.columns : Words(from.columns));
  (!in_pairs_ ? CopyMatrix : by_rows ? simd::PairRows : simd::PairColumns)(from, words);
  return words;
}

Matrix CachedMatmul::Right(const Matrix& from) {
  return Prepare(from, Inner::kRows, Room(from.rows, from.columns, Inner::kRows));
}

Matrix CachedMatmul::TransposedRight(const Matrix& from) {
  const Matrix to = Scratch(Words(from.columns), from.rows);
  const Matrix room = Room(simd::kWidestVector, from.columns, Inner::kColumns);
  for (int64_t first = 0; first < from.rows; first += room.rows) {
    const Matrix few = Prepare(from.Rows(first, room.rows), Inner::kColumns, room);
    for (int64_t column = 0; column < few.columns; ++column) {
      const auto* const source = static_cast<const float*>(few.At(0, column).data);
      auto* const target = static_cast<float*>(to.At(column, first).data);
      for (int64_t i = 0; i < few.rows; ++i)
        std::memcpy(target + i, source + i * few.row_stride, sizeof(float));
    }
  }
  return to;
}

Matrix CachedMatmul::RowsOfRight(const Matrix& right, layout::Range rows) const {
  return right.Rows(Words(rows.begin), Words(rows.size()));
}

void CachedMatmul::Set(const Matrix& left, const Matrix& right, const Matrix& out) const {
  simd::MatmulInCache({left, right, out, /*accumulate=*/false}, in_pairs_);
}

void CachedMatmul::Add(const Matrix& left, const Matrix& right, const Matrix& out) const {
  simd::MatmulInCache({left, right, out, /*accumulate=*/true}, in_pairs_);
}

void CopyMatrix(const Matrix& from, const Matrix& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    simd::Convert(from.At(row, 0), to.At(row, 0), from.columns, /*accumulate=*/false);
  }
}

}  // namespace ballast::kernels::cpu
