#include <ATen/TensorOperators.h>

#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {

void Matmul(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out, Into into) {
  const at::Tensor result = left.to(at::kFloat).mm(right.to(at::kFloat));
  into == Into::kAdd ? out.add_(result) : out.copy_(result);
}

}  // namespace ballast::kernels::reference
