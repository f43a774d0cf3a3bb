#include "worker/trainer/kernels/backend.h"

#include <atomic>

namespace ballast::kernels {
namespace {

std::atomic<int> reference_scopes = 0;

}  // namespace

bool UsesCpuBackend(const at::Tensor& tensor) { return tensor.is_cpu() && reference_scopes == 0; }
bool UsesCudaBackend(const at::Tensor& tensor) { return !tensor.is_cpu() && reference_scopes == 0; }

ScopedReferenceBackend::ScopedReferenceBackend() { ++reference_scopes; }
ScopedReferenceBackend::~ScopedReferenceBackend() { --reference_scopes; }

}  // namespace ballast::kernels
