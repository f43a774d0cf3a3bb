#include "formats/files/text_stream.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/text_encoding.h"
#include "formats/files/text_file.h"

namespace ballast::formats {

absl::StatusOr<TextStream> TextStream::Open(const std::filesystem::path& path, LineEnds line_ends) {
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return FileError(path, errno);
  gzbuffer(file, 1 << 16);
  TextStream stream;
  stream.path_ = path;
  stream.file_.reset(file, gzclose);
  stream.line_ends_ = line_ends;
  return stream;
}

absl::Status TextStream::Read(size_t bytes, std::string& text) {
  std::string part = std::exchange(half_pair_, "");
  ABSL_RETURN_IF_ERROR(ReadRaw(bytes - bytes % 2, part));
  const bool first = encoding_ == Encoding::kUnknown;
  if (first) {
    encoding_ = !StartsAsUtf16(part)       ? Encoding::kBytes
                : part.starts_with('\xFE') ? Encoding::kUtf16Big
                                           : Encoding::kUtf16Little;
  }
  if (encoding_ != Encoding::kBytes) {
    const bool big = encoding_ == Encoding::kUtf16Big;
    if (!at_end_ && (part[part.size() - (big ? 2 : 1)] & 0xFC) == 0xD8) {
      half_pair_ = part.substr(part.size() - 2);
      part.resize(part.size() - 2);
    }
    ABSL_ASSIGN_OR_RETURN(part, FromUtf16(part, big, path_));
  }
  if (first && part.starts_with(kByteOrderMark)) part.erase(0, kByteOrderMark.size());
  if (line_ends_ == LineEnds::kLf) {
    if (std::exchange(after_cr_, part.ends_with('\r')) && part.starts_with('\n')) part.erase(0, 1);
    NormalizeLineEnds(part);
  }
  text += part;
  return absl::OkStatus();
}

int64_t TextStream::bytes_read() const { return std::max<int64_t>(0, gzoffset(file_.get())); }

absl::Status TextStream::ReadRaw(size_t bytes, std::string& raw) {
  const size_t before = raw.size();
  raw.resize(before + bytes);
  const int count = gzread(file_.get(), raw.data() + before, static_cast<unsigned>(bytes));
  const int system_error = errno;
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return FileError(path_, system_error);
  if (error != Z_OK || count < 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is a gzip file that is %s. Copy it again.", Quoted(path_.string()),
                        error == Z_BUF_ERROR ? "cut short" : "damaged"));
  }
  raw.resize(before + count);
  at_end_ = std::cmp_less(count, bytes);
  return absl::OkStatus();
}

}  // namespace ballast::formats
