#pragma once

#include <cstdint>

#include "worker/trainer/model/parameters.h"
#include "worker/trainer/optim/optimizer.h"

namespace ballast::optim {

enum class Digested { kMasters, kAverages };

// This rank's term of the weights' digest: a sum, modulo 2^64, of one hash for each fp32 master in
// its shards. The hash takes the logical name, the logical index and the bits, so the sum over all
// ranks does not depend on layout or placement.
uint64_t DigestOfShards(const model::ParameterStore& store, const Optimizer& optimizer,
                        Digested which);

}  // namespace ballast::optim
