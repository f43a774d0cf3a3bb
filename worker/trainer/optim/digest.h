#pragma once

#include <cstdint>
#include <string_view>

#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/params/parameters.h"

// A model's digest is a checksum of its fp32 values that no layout changes (layout/digest.h). It is
// the sum of the terms that these return, over all ranks.
namespace ballast::optim {

// The term of this rank's shards. `array` names an fp32 array of optimizer state, or is empty for
// the master weights.
uint64_t DigestOfShards(const params::ParameterStore& store, const Optimizer& optimizer,
                        std::string_view array);

// The term of the routers' expert biases. Every rank of a pipeline stage has the same ones, so
// only one of them adds it.
uint64_t DigestOfBiases(const params::ParameterStore& store);

}  // namespace ballast::optim
