#include "formats/text_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/file_descriptor.h"
#include "common/text.h"

namespace ballast::formats {
namespace {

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

void AppendUtf8(uint32_t code, std::string& out) {
  constexpr std::array<uint32_t, 4> kLeadBits = {0x00, 0xC0, 0xE0, 0xF0};
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeadBits[trailing] | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

// The input starts with a byte-order mark.
std::optional<std::string> FromUtf16(std::string_view input) {
  const size_t high = input.starts_with('\xFE') ? 0 : 1;
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(input[at + high]) << 8 | static_cast<uint8_t>(input[at + 1 - high]);
  };
  if (input.size() % 2 != 0) return std::nullopt;
  std::string output;
  for (size_t at = 2; at < input.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 2 < input.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    AppendUtf8(code, output);
  }
  // A surrogate without its partner has left bytes that are not UTF-8.
  return IsUtf8(output) ? std::optional(std::move(output)) : std::nullopt;
}

void NormalizeLineEnds(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t i = kept; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

}  // namespace

absl::Status FileError(const std::filesystem::path& path, int error) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
          absl::StrFormat("Cannot read %s: %s. Check the path.", Quoted(path.string()),
                          ErrnoText(error))};
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, int64_t max_bytes) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadBytes(path, max_bytes));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    std::optional<std::string> converted = FromUtf16(text);
    if (!converted) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s starts like UTF-16 but is not. Save it as UTF-8.", Quoted(path.string())));
    }
    text = *std::move(converted);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  NormalizeLineEnds(text);
  return text;
}

}  // namespace ballast::formats
