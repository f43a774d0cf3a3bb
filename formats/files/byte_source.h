#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ballast::formats {

// A file's content after unpacking. It is the whole interface of the Arrow module, which is loaded
// only when a file needs it, since Arrow's libraries are large and start a thread.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Appends `count` bytes, or fewer at the end. Returns why it could not, or an empty string.
  virtual std::string Read(size_t count, std::string& bytes) = 0;
  // About how much of the file, as it is stored, has been read.
  virtual int64_t position() const = 0;
};

// The module's entry point. `format` is "parquet", which it gives as JSON Lines, or "zstd" or
// "bz2". Any error comes from the first `Read`.
using OpenWithArrow = ByteSource* (*)(const char* path, const char* format);
inline constexpr const char* kOpenWithArrow = "BallastOpenWithArrow";

}  // namespace ballast::formats
