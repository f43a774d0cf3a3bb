#pragma once

#include <cstdint>

#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/params/parameters.h"

namespace ballast::optim {

enum class Digested { kMasters, kAverages };

// This rank's term of `layout::DigestOf`, for the fp32 values in its shards.
uint64_t DigestOfShards(const params::ParameterStore& store, const Optimizer& optimizer,
                        Digested which);

// The term of the routers' biases, which every rank of a stage holds whole.
uint64_t DigestOfBiases(const params::ParameterStore& store);

}  // namespace ballast::optim
