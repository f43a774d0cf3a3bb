#pragma once

#include <cstdint>

namespace ballast::kernels {

// From now on, every CPU tensor's memory comes from one `Arena`.
void InstallTensorAllocator();

// Bytes that such tensors hold now. Every measured memory figure is a difference of two of these.
int64_t LiveTensorBytes();

// The most memory that this process has had resident.
int64_t PeakResidentBytes();

}  // namespace ballast::kernels
