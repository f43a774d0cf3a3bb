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
  // Like `Open`, but the folder must exist.
  static absl::StatusOr<OutputFile> Create(std::filesystem::path path, int64_t keep_bytes = 0);

  // Appends to the file.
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

// Creates or replaces a file in a folder that exists, and syncs it.
absl::Status WriteFileDurably(const std::filesystem::path& path, std::string_view text);

// Returns once the folder's entries are on the disk.
absl::Status SyncFolder(const std::filesystem::path& folder);

// Creates the folder and its missing parents, and syncs each new entry.
absl::Status CreateFoldersDurably(const std::filesystem::path& folder);

// Whether this process could create files in the folder, which need not exist yet. Writes nothing.
absl::Status CheckFolderIsWritable(const std::filesystem::path& folder);

// The error for a file that could not be written. `error` is an errno value.
absl::Status WriteError(const std::filesystem::path& path, int error);

}  // namespace ballast::formats
