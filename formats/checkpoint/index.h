#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ballast/v1/checkpoint.pb.h"
#include "formats/checkpoint/slice_file.h"

namespace ballast::checkpoint {

inline constexpr const char* kIndexName = "index.binpb";

// One rank's part of the index, for the slices in its weights file. Its optimizer file has the same
// parts of the same tensors. The serialized parts, joined, are the whole index.
v1::CheckpointIndex IndexOfRank(int rank, std::span<const SliceSource> sources);

// Finds the files that may hold an element.
class TensorIndex {
 public:
  explicit TensorIndex(const v1::CheckpointIndex& index);

  std::vector<int> RanksWith(const std::string& name, int64_t element) const;

 private:
  std::map<std::string, std::vector<v1::CheckpointIndex::Span>> spans_;
};

}  // namespace ballast::checkpoint
