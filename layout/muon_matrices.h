#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "layout/state_layout.h"

namespace ballast::layout {

// What Muon orthogonalizes as one: a logical matrix, or Q, K and V stacked.
struct MuonMatrix {
  const PlacedTensor* placed = nullptr;
  Range flat;  // This rank's tensor-parallel shard of it, in the flat buffers.
  // The whole matrix's sizes.
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const Subtensor> subtensors;  // The shard's parts, in the order of `flat`.
};

// `placed` must be a hidden matrix.
std::vector<MuonMatrix> MuonMatrices(const PlacedTensor& placed, bool splits_qkv);

}  // namespace ballast::layout
