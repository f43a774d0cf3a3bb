#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/checkpoint/slice_file.h"

namespace ballast::checkpoint {

// Reads any part of a checkpoint's logical tensors, however its writers cut them. It opens files
// only until it has found what is asked for, and checks all that it reads. Not thread-safe.
class Reader {
 public:
  // It looks in that rank's files first, which under the writers' layout hold all that it needs.
  static absl::StatusOr<Reader> Open(std::filesystem::path checkpoint, int rank = 0);

  const v1::CheckpointManifest& manifest() const { return manifest_; }

  // The elements from `first` on. Compact moments widen exactly.
  absl::Status Read(std::string_view kind, const std::string& name, int64_t first,
                    std::span<float> values);

  // Reads everything, and checks the digests too.
  absl::Status Verify() const;

 private:
  struct Location {
    std::filesystem::path file;
    StoredSlice stored;
  };
  // Slices that do not interleave, by first element.
  using Band = std::map<int64_t, Location>;
  // Of one tensor, by band.
  struct Decoded {
    std::string name;
    std::map<int64_t, std::pair<const Location*, std::vector<float>>> slices;
  };
  using Files = std::vector<v1::CheckpointManifest::File>;

  Reader(std::filesystem::path checkpoint, v1::CheckpointManifest manifest, int rank);

  const Location* Known(std::string_view kind, const std::string& name, int64_t element) const;
  absl::StatusOr<const Location*> Find(std::string_view kind, const std::string& name,
                                       int64_t element);
  absl::StatusOr<std::vector<float>> Decode(const Location& location) const;

  std::filesystem::path checkpoint_;
  v1::CheckpointManifest manifest_;
  Files unopened_weights_;  // The next to open is last.
  Files unopened_moments_;
  // By kind and name, and then by `BandOf`.
  std::map<std::pair<std::string, std::string>, std::map<int64_t, Band>> index_;
  std::map<std::string, Decoded> last_read_;  // By kind.
};

}  // namespace ballast::checkpoint
