#pragma once

#include <algorithm>
#include <cstdint>

#include "worker/trainer/kernels/arrays/array.h"

namespace ballast::kernels {

// A view of a matrix. Its strides count elements, and one of the two is 1.
struct Matrix {
  Array start;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  constexpr Array At(int64_t row, int64_t column) const {
    return start + (row * row_stride + column * column_stride);
  }
  Matrix Transposed() const { return {start, columns, rows, column_stride, row_stride}; }

  // These return `count` rows or columns from `first` on, or fewer where the matrix ends.
  Matrix Rows(int64_t first, int64_t count) const {
    return {At(first, 0), std::min(count, rows - first), columns, row_stride, column_stride};
  }
  Matrix Columns(int64_t first, int64_t count) const {
    return Transposed().Rows(first, count).Transposed();
  }
};

}  // namespace ballast::kernels
