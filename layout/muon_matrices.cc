#include "layout/muon_matrices.h"

namespace ballast::layout {

std::vector<MuonMatrix> MuonMatrices(const PlacedTensor& placed, bool splits_qkv) {
  const bool is_one = !splits_qkv && placed.tensor.name.ends_with(".qkv.weight");
  std::vector<MuonMatrix> matrices;
  int64_t begin = placed.range.begin;
  for (const Subtensor& subtensor : placed.tensor.subtensors) {
    if (matrices.empty() || !is_one)
      matrices.push_back({&placed, {begin, begin}, 0, subtensor.logical_columns, {&subtensor, 0}});
    begin += subtensor.size();
    MuonMatrix& matrix = matrices.back();
    matrix.flat.end = begin;
    matrix.rows += subtensor.logical_rows;
    matrix.subtensors = {matrix.subtensors.data(), matrix.subtensors.size() + 1};
  }
  return matrices;
}

}  // namespace ballast::layout
