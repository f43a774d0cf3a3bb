#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): the name is zlib's.

namespace ballast::formats {

// A text file of any size, plain or gzipped, as `ReadTextFile` would give it. It may be a pipe.
class TextStream {
 public:
  enum class LineEnds { kLf, kAsSaved };

  static absl::StatusOr<TextStream> Open(const std::filesystem::path& path,
                                         LineEnds line_ends = LineEnds::kLf);

  // Appends the text of the next `bytes` or so, which are at least 4.
  absl::Status Read(size_t bytes, std::string& text);

  bool at_end() const { return at_end_; }
  // Of the file as it is stored. 0 for a pipe.
  int64_t bytes_read() const;

 private:
  enum class Encoding { kUnknown, kBytes, kUtf16Little, kUtf16Big };

  TextStream() = default;
  absl::Status ReadRaw(size_t bytes, std::string& raw);

  std::filesystem::path path_;
  std::shared_ptr<gzFile_s> file_;
  LineEnds line_ends_ = LineEnds::kLf;
  Encoding encoding_ = Encoding::kUnknown;
  std::string half_pair_;  // The first of two surrogates, if a read ended between them.
  bool after_cr_ = false;
  bool at_end_ = false;
};

}  // namespace ballast::formats
