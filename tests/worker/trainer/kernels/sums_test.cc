#include "worker/trainer/kernels/sums.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <array>

#include "tests/support/engine/kernel_checks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"

namespace ballast::kernels {
namespace {

TEST(SumsTest, BackendsAgree) {
  ExpectBackendsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor matrix = TestValues(1, {128, width}, type);
    const at::Tensor terms = Magnitude(matrix);
    const at::Tensor columns = at::ones({width}, type);
    AddColumnSums(matrix, columns);
    const at::Tensor indices = TestIndices(2, {128}, 8);
    const at::Tensor table = at::ones({9, width}, type);
    AddRowsAt(matrix, indices, table);
    const ExactSum squares = SumOfSquares(std::array{matrix.flatten(), at::ones({256}, type)});
    SumInOrder(matrix.narrow(0, 0, 5).unbind(), matrix[2]);
    const at::Tensor in_order = at::zeros_like(terms);  // The other rows must not change.
    in_order[2].copy_(terms.narrow(0, 0, 5).sum(0));
    return KernelResults{{columns, 1 + terms.sum(0)},
                         {table, at::ones({9, width}, at::kDouble).index_add(0, indices, terms)},
                         {at::tensor(squares.Value()), 256 + terms.square().sum()},
                         {matrix, in_order}};
  });
}

}  // namespace
}  // namespace ballast::kernels
