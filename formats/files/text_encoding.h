#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

// Undoes the encodings and line ends that editors save text with.
namespace ballast::formats {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline bool StartsAsUtf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// Converts `input` to UTF-8, a byte-order mark included, and removes what it has converted. Unless
// `is_last`, the input may end inside a character, whose bytes then stay for the next call. `path`
// is only for the error message.
absl::StatusOr<std::string> ConsumeUtf16(std::string& input, bool big_endian, bool is_last,
                                         const std::filesystem::path& path);

// CRLF and CR become LF.
void NormalizeLineEnds(std::string& text);

}  // namespace ballast::formats
