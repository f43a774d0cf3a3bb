#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "common/system/file_descriptor.h"
#include "layout/range.h"

// A safetensors file of slices of logical tensors, each with a checksum of its own.
namespace ballast::checkpoint {

// A slice's kind names the array that it is cut from: the master weights, or one of `kStateArrays`.
inline constexpr std::string_view kMasters = "master";
// An 8-bit slice has a companion, whose kind ends in this, with the base exponent of each block.
inline constexpr std::string_view kBasesSuffix = "_bases";

// Whether the slices of that kind are in the weights files, as opposed to the optimizer files.
bool IsInWeightsFiles(std::string_view kind);

// A reader checksums whole slices, so this limits how much it reads beyond what it was asked for.
inline constexpr int64_t kMaxSliceElements = 1 << 18;

enum class SliceType { kF32, kBf16, kI16, kU8 };

// Elements of one logical tensor, which is a parameter as it would be without any parallelism,
// flattened in row-major order. They are contiguous, or strided where tensor parallelism has split
// the tensor's columns.
struct Slice {
  std::string kind;
  std::string name;   // The logical tensor's name.
  int64_t first = 0;  // The index of the first element in the logical tensor.
  int64_t count = 0;
  SliceType type = SliceType::kF32;
  // In a slice of base exponents, this is the position of element `first` within its block.
  int64_t phase = 0;
  // If `width` is above 0, the elements come in runs of that many, which start `stride` apart.
  int64_t width = 0;
  int64_t stride = 0;

  int64_t bytes() const;
  // The positions in the slice from that element of the logical tensor to the end of its run. The
  // range is empty if the slice does not hold the element.
  layout::Range RunFrom(int64_t element) const;
  // What the slice adds to the model's digest, which is a sum of `layout::DigestOf` terms.
  uint64_t Digest(std::span<const float> values) const;
};

struct SliceSource {
  Slice slice;
  // Returns the slice's data, for which it may use `scratch`. Writing a file calls it once.
  std::function<std::string_view(std::string& scratch)> bytes;
};

// Writes and syncs a new file, in a folder that must exist, and returns its entry for the manifest.
// It calls `on_progress` after each slice.
absl::StatusOr<v1::CheckpointManifest::File> WriteSliceFile(
    const std::filesystem::path& path, std::vector<SliceSource> sources,
    const std::function<void()>& on_progress);

struct StoredSlice {
  Slice slice;
  int64_t offset = 0;  // Where the data starts in the file.
  uint32_t crc32c = 0;
};

// Opens a file, after checking its size against the manifest's entry.
absl::StatusOr<FileDescriptor> OpenSliceFile(const std::filesystem::path& path,
                                             const v1::CheckpointManifest::File& file);

// Lists a file's slices, after checking its header against the manifest's entry.
absl::StatusOr<std::vector<StoredSlice>> ListSlices(const FileDescriptor& input,
                                                    const std::filesystem::path& path,
                                                    const v1::CheckpointManifest::File& file);

// Reads a slice's data, and verifies its checksum.
absl::StatusOr<std::string> ReadSlice(const FileDescriptor& input,
                                      const std::filesystem::path& path, const StoredSlice& stored);

}  // namespace ballast::checkpoint
