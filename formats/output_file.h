#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/file_descriptor.h"

namespace ballast::formats {

// A file that is written at its end, without a buffer. Errors name the file and the cause.
class OutputFile {
 public:
  // Creates the file and its folders, and cuts it to its first `keep_bytes`.
  static absl::StatusOr<OutputFile> Open(std::filesystem::path path, int64_t keep_bytes = 0);

  absl::Status Write(std::string_view bytes);

 private:
  OutputFile(std::filesystem::path path, FileDescriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}

  std::filesystem::path path_;
  FileDescriptor file_;
};

// Whether this process could create files in the folder, which need not exist yet. Writes nothing.
absl::Status CheckFolderIsWritable(const std::filesystem::path& folder);

// Why a file could not be written, from errno.
absl::Status WriteError(const std::filesystem::path& path, int error);

}  // namespace ballast::formats
