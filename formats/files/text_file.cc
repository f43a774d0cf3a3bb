#include "formats/files/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/system/file_descriptor.h"
#include "common/text.h"
#include "formats/files/text_encoding.h"

namespace ballast::formats {

absl::StatusOr<std::string> ReadBytes(const std::filesystem::path& path, int64_t max_bytes) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info{};
  if (!file.valid() || fstat(file.get(), &info) != 0) return FileError(path, errno);
  std::string bytes;
  if (info.st_size <= max_bytes) bytes.reserve(info.st_size);
  // A pipe has no size, so the limit is also checked while reading.
  std::array<char, 1 << 16> block{};
  while (info.st_size <= max_bytes && std::ssize(bytes) <= max_bytes) {
    const ssize_t count = read(file.get(), block.data(), block.size());
    if (count == 0) return bytes;
    if (count > 0) {
      bytes.append(block.data(), count);
    } else if (errno != EINTR) {
      return FileError(path, errno);
    }
  }
  return absl::OutOfRangeError(absl::StrFormat("%s is larger than the limit of %s.",
                                               Quoted(path.string()), FormatBytes(max_bytes)));
}

absl::Status FileError(const std::filesystem::path& path, int error) {
  constexpr std::array kTransient = {EIO,    ESTALE, ETIMEDOUT, ENOTCONN, EHOSTDOWN, EHOSTUNREACH,
                                     EAGAIN, EBUSY,  ENOMEM,    EMFILE,   ENFILE};
  if (std::ranges::count(kTransient, error) > 0) {
    return absl::UnavailableError(absl::StrFormat("Cannot read %s: %s. Check the storage.",
                                                  Quoted(path.string()), ErrnoText(error)));
  }
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
          absl::StrFormat("Cannot read %s: %s. Check the path.", Quoted(path.string()),
                          ErrnoText(error))};
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadBytes(path, max_bytes));
  if (StartsAsUtf16(text)) {
    ABSL_ASSIGN_OR_RETURN(text,
                          ConsumeUtf16(text, text.starts_with('\xFE'), /*is_last=*/true, path));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  NormalizeLineEnds(text);
  return text;
}

}  // namespace ballast::formats
