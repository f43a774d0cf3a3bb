#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

// The ways in which people's editors save a text.
namespace ballast::formats {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline bool StartsAsUtf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// Whole characters of the file at `path`, in UTF-8. A byte-order mark is converted too.
absl::StatusOr<std::string> FromUtf16(std::string_view input, bool big_endian,
                                      const std::filesystem::path& path);

// CRLF and CR become LF.
void NormalizeLineEnds(std::string& text);

}  // namespace ballast::formats
