#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "formats/files/byte_source.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): the name is zlib's.

namespace ballast::formats {

// Reads a text file of any size block by block, and decodes it as `ReadTextFile` does. The file may
// be gzipped, and may be a pipe. A regular file may also be Zstandard or bzip2, or Parquet, which
// reads as JSON Lines.
class TextStream {
 public:
  enum class LineEnds { kLf, kAsSaved };

  static absl::StatusOr<TextStream> Open(const std::filesystem::path& path,
                                         LineEnds line_ends = LineEnds::kLf);

  // Reads about `bytes` more bytes, which must be at least 4, and appends their text.
  absl::Status Read(size_t bytes, std::string& text);

  bool at_end() const { return at_end_; }
  bool is_parquet() const { return arrow_format_ == "parquet"; }
  // The position in the file as it is stored, before decompression. It is 0 for a pipe.
  int64_t bytes_read() const;

 private:
  enum class Encoding { kUnknown, kBytes, kUtf16Little, kUtf16Big };

  TextStream() = default;
  absl::StatusOr<std::string> ReadRaw(size_t bytes);

  std::filesystem::path path_;
  std::shared_ptr<gzFile_s> file_;  // One of these two is set.
  std::shared_ptr<ByteSource> arrow_;
  std::string arrow_format_;
  LineEnds line_ends_ = LineEnds::kLf;
  Encoding encoding_ = Encoding::kUnknown;
  std::string unconverted_;  // The start of a UTF-16 character that the last read cut in two.
  bool after_cr_ = false;
  bool at_end_ = false;
};

}  // namespace ballast::formats
