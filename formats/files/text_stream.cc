#include "formats/files/text_stream.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/arrow_module.h"
#include "formats/files/text_encoding.h"
#include "formats/files/text_file.h"

namespace ballast::formats {

absl::StatusOr<TextStream> TextStream::Open(const std::filesystem::path& path, LineEnds line_ends) {
  TextStream stream;
  stream.path_ = path;
  stream.line_ends_ = line_ends;
  ABSL_ASSIGN_OR_RETURN(stream.arrow_, OpenIfArrowReads(path, stream.arrow_format_));
  if (stream.arrow_ != nullptr) return stream;
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return FileError(path, errno);
  gzbuffer(file, 1 << 16);
  stream.file_.reset(file, gzclose);
  return stream;
}

absl::Status TextStream::Read(size_t bytes, std::string& text) {
  ABSL_ASSIGN_OR_RETURN(std::string block, ReadRaw(bytes - bytes % 2));
  const bool first = encoding_ == Encoding::kUnknown;
  if (first) {
    encoding_ = !StartsAsUtf16(block)       ? Encoding::kBytes
                : block.starts_with('\xFE') ? Encoding::kUtf16Big
                                            : Encoding::kUtf16Little;
  }
  if (encoding_ != Encoding::kBytes) {
    unconverted_ += block;
    ABSL_ASSIGN_OR_RETURN(
        block, ConsumeUtf16(unconverted_, encoding_ == Encoding::kUtf16Big, at_end_, path_));
  }
  if (first && block.starts_with(kByteOrderMark)) block.erase(0, kByteOrderMark.size());
  if (line_ends_ == LineEnds::kLf) {
    if (std::exchange(after_cr_, block.ends_with('\r')) && block.starts_with('\n'))
      block.erase(0, 1);
    NormalizeLineEnds(block);
  }
  text += block;
  return absl::OkStatus();
}

int64_t TextStream::bytes_read() const {
  return arrow_ != nullptr ? arrow_->position() : std::max<int64_t>(0, gzoffset(file_.get()));
}

absl::StatusOr<std::string> TextStream::ReadRaw(size_t bytes) {
  std::string raw;
  if (arrow_ != nullptr) {
    if (const std::string fault = arrow_->Read(bytes, raw); !fault.empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is a %s file that cannot be read (%s). Copy it again.",
                          Quoted(path_.string()), arrow_format_, Printable(Shortened(fault, 200))));
    }
    at_end_ = raw.size() < bytes;
    return raw;
  }
  raw.resize(bytes);
  const int count = gzread(file_.get(), raw.data(), static_cast<unsigned>(bytes));
  const int system_error = errno;
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) return FileError(path_, system_error);
  if (error != Z_OK || count < 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is a gzip file that is %s. Copy it again.", Quoted(path_.string()),
                        error == Z_BUF_ERROR ? "cut short" : "damaged"));
  }
  raw.resize(count);
  at_end_ = std::cmp_less(count, bytes);
  return raw;
}

}  // namespace ballast::formats
