#pragma once

#include <cstdint>

namespace ballast::base {

// From now on, every CPU tensor's memory comes from one `Arena`.
void InstallTensorAllocator();

// Bytes that such tensors hold now.
int64_t LiveHostTensorBytes();

// The most memory that this process has had resident.
int64_t PeakResidentBytes();

}  // namespace ballast::base
