#include "worker/trainer/kernels/backend.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <atomic>

#include "worker/trainer/kernels/cpu/simd/elementwise.h"

namespace ballast::kernels {
namespace {

// Less work than this takes about as long as waking another thread.
constexpr int64_t kElementsPerThread = 16384;

std::atomic<int> plain_scopes = 0;

cpu::Array StartOf(const at::Tensor& tensor) {
  const bool bf16 = tensor.scalar_type() == at::kBFloat16;
  TORCH_CHECK(bf16 || tensor.scalar_type() == at::kFloat, "A kernel got ", tensor.scalar_type());
  return {tensor.data_ptr(), bf16};
}

}  // namespace

bool UsesCpuBackend(const at::Tensor& tensor) { return tensor.is_cpu() && plain_scopes == 0; }
bool UsesCudaBackend(const at::Tensor& tensor) { return !tensor.is_cpu() && plain_scopes == 0; }

ScopedReferenceBackend::ScopedReferenceBackend() { ++plain_scopes; }
ScopedReferenceBackend::~ScopedReferenceBackend() { --plain_scopes; }

cpu::Array ArrayOf(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  TORCH_CHECK(tensor.is_contiguous(), "A kernel got strides ", tensor.strides());
  return StartOf(tensor);
}

cpu::Matrix MatrixOf(const at::Tensor& matrix) {
  // The stride of a dimension of one element can be anything.
  const bool by_rows = matrix.size(1) == 1 || matrix.stride(1) == 1;
  TORCH_CHECK(by_rows || matrix.size(0) == 1 || matrix.stride(0) == 1, "A kernel got strides ",
              matrix.strides());
  return {StartOf(matrix), matrix.size(0), matrix.size(1), by_rows ? matrix.stride(0) : 1,
          by_rows ? 1 : matrix.stride(1)};
}

void ForEachTask(int64_t count, int64_t threads, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, std::min(count, threads), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t task = next++; task < count; task = next++) body(task);
  });
}

void ParallelRanges(int64_t count, int64_t elements_each,
                    const std::function<void(int64_t, int64_t)>& body) {
  const int64_t grain = kElementsPerThread / std::max<int64_t>(elements_each, 1);
  at::parallel_for(0, count, std::max<int64_t>(grain, 1), body);
}

void ConvertRows(const at::Tensor& from, const at::Tensor& to, bool accumulate) {
  if (from.numel() == 0) return;
  const cpu::Array source = ArrayOf(from.select(0, 0));
  const cpu::Array target = ArrayOf(to.select(0, 0));
  const int64_t width = from.size(1);
  const int64_t source_stride = from.stride(0);
  const int64_t target_stride = to.stride(0);
  ForEachRow(from.size(0), width, [&](int64_t row) {
    cpu::Convert(source + row * source_stride, target + row * target_stride, width, accumulate);
  });
}

at::Tensor Empty(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return at::empty(sizes, options);
}

at::Tensor Zeros(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return at::zeros(sizes, options);
}

}  // namespace ballast::kernels
