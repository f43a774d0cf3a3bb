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
#include "layout/range.h"

// A safetensors file of slices of logical tensors, each with a checksum of its own.
namespace ballast::checkpoint {

// What a slice holds of its tensor.
inline constexpr std::string_view kMasters = "master";
inline constexpr std::string_view kAverages = "ema";
inline constexpr std::string_view kFirstMoments = "exp_avg";
inline constexpr std::string_view kSecondMoments = "exp_avg_sq";
// After a moment's kind, for the bases of the blocks that an 8-bit slice touches.
inline constexpr std::string_view kBasesSuffix = "_bases";

// A reader checks whole slices, so this bounds what it reads in vain.
inline constexpr int64_t kMaxSliceElements = 1 << 18;

enum class SliceType { kF32, kBf16, kI16, kU8 };

// Elements of one logical tensor, in row-major order: adjacent ones, or rows of a box.
struct Slice {
  std::string kind;
  std::string name;
  int64_t first = 0;
  int64_t count = 0;
  SliceType type = SliceType::kF32;
  int64_t phase = 0;  // Of bases: how far into its block element `first` lies.
  // If above 0, the elements come in runs of `width`, which start `stride` apart.
  int64_t width = 0;
  int64_t stride = 0;

  int64_t bytes() const;
  // The positions in the slice from a logical element to the end of its run; empty if it is absent.
  layout::Range RunFrom(int64_t element) const;
  // The slice's term of `layout::DigestOf`, given its values.
  uint64_t Digest(std::span<const float> values) const;
};

struct SliceSource {
  Slice slice;
  // Called once. The bytes may lie in `scratch`.
  std::function<std::string_view(std::string& scratch)> bytes;
};

// Writes and syncs a new file, in a folder that must exist. `on_progress` follows each slice.
absl::StatusOr<v1::CheckpointManifest::File> WriteSliceFile(
    const std::filesystem::path& path, std::vector<SliceSource> sources,
    const std::function<void()>& on_progress);

struct StoredSlice {
  Slice slice;
  int64_t offset = 0;  // In the file.
  uint32_t crc32c = 0;
};

// Checks the file's size and header against the manifest's entry.
absl::StatusOr<std::vector<StoredSlice>> ListSlices(const std::filesystem::path& checkpoint,
                                                    const v1::CheckpointManifest::File& file);

absl::StatusOr<std::string> ReadSlice(const std::filesystem::path& path, const StoredSlice& stored);

}  // namespace ballast::checkpoint
