#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>

#include "worker/trainer/kernels/arrays/matrix.h"

// Every fused operation has two forms behind one function: a plain one in ATen, which runs on any
// device and is the tests' oracle, and a tuned one for the CPU. Where the plain one would waste a
// GPU's time or memory, there is a third for that.
//
// The functions in `kernels/` record no graph: pass them detached, contiguous fp32 or bf16 tensors.
namespace ballast::kernels {

bool UsesCpuBackend(const at::Tensor& tensor);
bool UsesCudaBackend(const at::Tensor& tensor);

// While one lives, all threads use the plain forms.
class ScopedReferenceBackend {
 public:
  ScopedReferenceBackend();
  ScopedReferenceBackend(const ScopedReferenceBackend&) = delete;
  ScopedReferenceBackend& operator=(const ScopedReferenceBackend&) = delete;
  ~ScopedReferenceBackend();
};

// An undefined tensor gives an absent array.
cpu::Array ArrayOf(const at::Tensor& tensor);
// One of the two strides must be 1.
cpu::Matrix MatrixOf(const at::Tensor& matrix);

// Calls `body(begin, end)` on parts of [0, count), on several threads if the work repays that.
void ParallelRanges(int64_t count, int64_t elements_each,
                    const std::function<void(int64_t, int64_t)>& body);

// Calls `body(task)` for each of [0, count) on up to `threads`. Each thread takes the next task
// when it is free, so a core that is shared holds up no other.
void ForEachTask(int64_t count, int64_t threads, const std::function<void(int64_t)>& body);

template <typename Body>
void ForEachRow(int64_t rows, int64_t width, const Body& body) {
  ParallelRanges(rows, width, [&body](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

// Copies or adds between fp32 and bf16 matrices whose rows may lie apart.
void ConvertRows(const at::Tensor& from, const at::Tensor& to, bool accumulate = false);

at::Tensor Empty(at::IntArrayRef sizes, const at::TensorOptions& options);
at::Tensor Zeros(at::IntArrayRef sizes, const at::TensorOptions& options);

}  // namespace ballast::kernels
