#include "worker/trainer/kernels/rope.h"

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cuda/ops.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels {

at::Tensor ApplyRope(const RopeTable& table, const at::Tensor& input, RopeDirection direction,
                     const at::Tensor& positions) {
  const tracing::Span span("rotary");
  TORCH_CHECK(positions.defined() || input.size(1) <= table.cosines.size(0),
              "The RoPE table is shorter than the sequence");
  const bool forward = direction == RopeDirection::kForward;
  const int64_t dims = 2 * table.cosines.size(1);
  at::Tensor rotated = input.narrow(3, table.first_dim, dims);
  if (table.interleaved && forward) rotated = rotated.unflatten(3, {-1, 2}).mT().flatten(3);
  const auto rotate = Choose(input, cpu::RotateHalves, cuda::RotateHalves, reference::RotateHalves);
  rotated = rotate(table, rotated.contiguous(), forward ? 1 : -1, positions);
  if (table.interleaved && !forward) rotated = rotated.unflatten(3, {2, -1}).mT().flatten(3);
  if (dims == input.size(3)) return rotated;
  at::Tensor output = input.clone();
  output.narrow(3, table.first_dim, dims).copy_(rotated);
  return output;
}

}  // namespace ballast::kernels
