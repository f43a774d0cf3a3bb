#include "formats/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::formats {

namespace fs = std::filesystem;

absl::Status WriteError(const fs::path& path, int error) {
  return absl::UnavailableError(
      absl::StrFormat("Cannot write %s: %s.", Quoted(path.string()), ErrnoText(error)));
}

absl::StatusOr<OutputFile> OutputFile::Open(fs::path path, int64_t keep_bytes) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) return WriteError(path, error.value());
  FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file.valid() || ftruncate(file.get(), keep_bytes) != 0) return WriteError(path, errno);
  return OutputFile(std::move(path), std::move(file));
}

absl::Status OutputFile::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      return WriteError(path_, errno);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFolderIsWritable(const fs::path& folder) {
  std::error_code ignored;
  fs::path existing = fs::absolute(folder.empty() ? "." : folder, ignored);
  struct stat info{};
  while (stat(existing.c_str(), &info) != 0) {
    if (errno != ENOENT || !existing.has_relative_path()) return WriteError(folder, errno);
    existing = existing.parent_path();
  }
  if (!S_ISDIR(info.st_mode)) return WriteError(folder, ENOTDIR);
  if (access(existing.c_str(), W_OK | X_OK) != 0) return WriteError(folder, errno);
  return absl::OkStatus();
}

}  // namespace ballast::formats
