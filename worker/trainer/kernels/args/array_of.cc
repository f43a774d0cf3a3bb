#include "worker/trainer/kernels/args/array_of.h"

namespace ballast::kernels {
namespace {

Array StartOf(const at::Tensor& tensor) {
  const bool bf16 = tensor.scalar_type() == at::kBFloat16;
  TORCH_CHECK(bf16 || tensor.scalar_type() == at::kFloat, "A kernel got ", tensor.scalar_type());
  return {tensor.data_ptr(), bf16};
}

}  // namespace

Array ArrayOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  TORCH_CHECK(tensor.is_contiguous(), "A kernel got strides ", tensor.strides());
  return StartOf(tensor);
}

Matrix MatrixOf(const at::Tensor& matrix) {
  // The stride of a dimension of one element can be anything.
  const bool by_rows = matrix.size(1) == 1 || matrix.stride(1) == 1;
  TORCH_CHECK(by_rows || matrix.size(0) == 1 || matrix.stride(0) == 1, "A kernel got strides ",
              matrix.strides());
  return {StartOf(matrix), matrix.size(0), matrix.size(1), by_rows ? matrix.stride(0) : 1,
          by_rows ? 1 : matrix.stride(1)};
}

Matrix RowsOf(const at::Tensor& matrix) {
  TORCH_CHECK(matrix.size(1) == 1 || matrix.stride(1) == 1, "A kernel got strides ",
              matrix.strides());
  return MatrixOf(matrix);
}

}  // namespace ballast::kernels
