#pragma once

#include <cstdint>

namespace ballast::base {

// From now on, every CPU tensor's memory comes from one `Arena`.
void InstallTensorAllocator();

// Returns the bytes that tensors hold in that arena now.
int64_t LiveHostTensorBytes();

// Returns the most memory that this process has had resident.
int64_t PeakResidentBytes();

}  // namespace ballast::base
