#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/megatron/pickle.h"
#include "formats/megatron/piecewise_crc.h"

struct zip;
struct zip_file;

// What `torch.save` writes: a ZIP archive with a pickle, and an entry for each tensor's storage.
namespace ballast::megatron {

// The size of a regular file. A missing one is damage, and not a wrong path.
absl::StatusOr<int64_t> SizeOfFile(const std::filesystem::path& file);

// A .distcp file holds many archives end to end.
struct ArchivePlace {
  std::filesystem::path file;
  int64_t offset = 0;
  int64_t length = 0;  // 0 is the whole file.

  bool operator==(const ArchivePlace& other) const {
    return offset == other.offset && length == other.length && file.native() == other.file.native();
  }
};

// An entry's checksum is checked as soon as all its bytes have been read. Not thread-safe.
class Archive {
 public:
  static absl::StatusOr<std::unique_ptr<Archive>> Open(const ArchivePlace& place);

  const ArchivePlace& place() const { return place_; }

  absl::StatusOr<Pickle> ReadPickle();
  // The entry of the storage that the pickle knows by `key`.
  static std::string StorageName(std::string_view key);
  absl::StatusOr<int64_t> SizeOf(const std::string& name);
  absl::Status Read(const std::string& name, int64_t offset, std::span<std::byte> bytes);
  // Reads a whole entry, unless that has been done.
  absl::Status Verify(const std::string& name);
  absl::Status VerifyAll();

 private:
  struct Closer {
    void operator()(zip* archive) const;
    void operator()(zip_file* file) const;
  };
  struct Entry {
    uint64_t index = 0;
    int64_t size = 0;
    uint32_t crc = 0;
    PiecewiseCrc read;
    std::unique_ptr<zip_file, Closer> file;  // It is opened by the first read.
  };

  absl::StatusOr<Entry*> Find(const std::string& name);

  ArchivePlace place_;
  int64_t size_ = 0;
  std::unique_ptr<zip, Closer> zip_;
  std::string folder_;  // All entries are in one folder, whose name is the writer's choice.
  std::map<std::string, Entry> entries_;
};

// Keeps the archives that were used last open, since a checkpoint may have thousands.
class OpenArchives {
 public:
  // The result is valid until the next call.
  absl::StatusOr<Archive*> At(const ArchivePlace& place);

 private:
  std::list<std::unique_ptr<Archive>> archives_;  // The latest is first.
};

}  // namespace ballast::megatron
