#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"

namespace ballast::formats {

// A file that is written without a buffer. Errors name the file and the cause.
class OutputFile {
 public:
  // Creates the file and its folders, and cuts it to its first `keep_bytes`.
  static absl::StatusOr<OutputFile> Open(const std::filesystem::path& path, int64_t keep_bytes = 0);
  // The same in a folder that must exist.
  static absl::StatusOr<OutputFile> Create(std::filesystem::path path, int64_t keep_bytes = 0);

  // At the end.
  absl::Status Write(std::string_view bytes) { return WriteAt(size_, bytes); }
  absl::Status WriteAt(int64_t offset, std::string_view bytes);
  // Returns once the content is on the disk.
  absl::Status Sync();

  int64_t size() const { return size_; }

 private:
  OutputFile(std::filesystem::path path, FileDescriptor file, int64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t size_;
};

// Returns once the folder's names are on the disk.
absl::Status SyncFolder(const std::filesystem::path& folder);

absl::Status CreateFoldersDurably(const std::filesystem::path& folder);

// Whether this process could create files in the folder, which need not exist yet. Writes nothing.
absl::Status CheckFolderIsWritable(const std::filesystem::path& folder);

// Why a file could not be written, from errno.
absl::Status WriteError(const std::filesystem::path& path, int error);

}  // namespace ballast::formats
