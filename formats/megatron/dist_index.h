#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/megatron/archive.h"
#include "formats/megatron/pickle.h"
#include "formats/megatron/tensor_view.h"

// The .metadata of torch_dist, which says where each chunk of each tensor is.
namespace ballast::megatron {

// One archive in a .distcp file.
struct DistItem {
  const std::filesystem::path* file = nullptr;
  int64_t offset = 0;
  int64_t length = 0;

  ArchivePlace place() const { return {*file, offset, length}; }
};

// A box within its tensor, which is not empty.
struct DistChunk {
  Sizes offsets;
  Sizes sizes;
  DistItem item;
};

struct DistTensor {
  Sizes sizes;
  bool is_float = false;  // It is in fp32, bf16 or fp16.
  std::vector<DistChunk> chunks;
};

// Its items point into `files`, so it may be moved but not copied.
struct DistIndex {
  static absl::StatusOr<DistIndex> Read(const std::filesystem::path& folder);
  // `folder` is only for the items' paths and the errors.
  static absl::StatusOr<DistIndex> Of(const Value& metadata, const std::filesystem::path& folder);

  std::map<std::string, DistTensor, std::less<>> tensors;
  std::map<std::string, DistItem, std::less<>> objects;  // Each is a pickled list of one object.
  std::map<std::filesystem::path, int64_t> files;        // The bytes that each must have.
};

// Opens the chunk's archive at the first read, and checks that it holds a tensor of that shape.
ElementReader ReaderOf(OpenArchives& archives, const DistChunk& chunk);

}  // namespace ballast::megatron
