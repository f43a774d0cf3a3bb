#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/checkpoint/index.h"
#include "formats/checkpoint/slice_file.h"

namespace ballast::checkpoint {

// Reads any part of a checkpoint's logical tensors, however they were sharded. It opens files
// only until it has found what is asked for, and checks all that it reads. Not thread-safe.
class Reader {
 public:
  // It looks in that rank's files first. If the parallel layout has not changed, it opens one other
  // at most, for the expert biases. Otherwise the checkpoint's index names the files.
  static absl::StatusOr<Reader> Open(std::filesystem::path checkpoint, int rank = 0);

  const v1::CheckpointManifest& manifest() const { return manifest_; }

  // Whether the checkpoint has that array at all. It opens files only until one has a slice, since
  // such a file has every array that belongs in files of its sort.
  absl::StatusOr<bool> Holds(std::string_view kind);

  // Reads one array of the tensor `name`, from element `first` on. Values that were stored in bf16
  // or 8 bits are converted to fp32 exactly.
  absl::Status Read(std::string_view kind, const std::string& name, int64_t first,
                    std::span<float> values);

  // Reads every slice, and checks its checksum and the manifest's digests.
  absl::Status Verify() const;

 private:
  struct Location {
    const v1::CheckpointManifest::File* file = nullptr;
    StoredSlice stored;
  };
  // The slices of a tensor that start in the same column, and so do not interleave. The key is a
  // slice's first element.
  using ColumnShard = std::map<int64_t, Location>;
  // The slice that was last decoded from each column shard of one tensor.
  struct Decoded {
    std::string name;
    std::map<int64_t, std::pair<const Location*, std::vector<float>>> slices;
  };
  // All the weights files, or all the optimizer files.
  struct FileSet {
    std::vector<v1::CheckpointManifest::File> by_rank;
    std::set<int> opened;                      // A file goes by the rank that wrote it.
    std::set<std::string, std::less<>> kinds;  // What the opened ones hold.
  };

  Reader(std::filesystem::path checkpoint, v1::CheckpointManifest manifest, int rank);

  FileSet& FilesFor(std::string_view kind);
  // It does nothing if there is no such file, or it has been opened.
  absl::Status IndexFile(FileSet& files, int rank);
  // The ranks whose files to search, in order, for an element that this rank's own lacks.
  absl::StatusOr<std::vector<int>> OtherRanksWith(const std::string& name, int64_t element);
  // Returns null unless a file that is already indexed holds the element.
  const Location* FindIndexed(std::string_view kind, const std::string& name,
                              int64_t element) const;
  absl::StatusOr<const Location*> Find(std::string_view kind, const std::string& name,
                                       int64_t element);
  // The descriptor is valid until the next call.
  absl::StatusOr<const FileDescriptor*> DescriptorOf(
      const v1::CheckpointManifest::File& file) const;
  absl::StatusOr<std::vector<StoredSlice>> SlicesOf(const v1::CheckpointManifest::File& file) const;
  absl::StatusOr<std::string> BytesOf(const Location& location) const;
  absl::StatusOr<std::vector<float>> Decode(const Location& location) const;

  std::filesystem::path checkpoint_;
  v1::CheckpointManifest manifest_;
  int rank_;
  mutable std::map<std::string, FileDescriptor> descriptors_;  // An open is slow on a network.
  std::optional<TensorIndex> tensor_index_;  // It is read when it is first needed.
  FileSet weights_files_;
  FileSet optimizer_files_;
  // The keys are a slice's kind and name, and then its first column.
  std::map<std::pair<std::string, std::string>, std::map<int64_t, ColumnShard>> index_;
  std::map<std::string, Decoded> last_read_;  // The key is the kind.
};

}  // namespace ballast::checkpoint
