#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ballast::formats {

// What SentencePiece writes for a space.
inline constexpr std::string_view kMetaspace = "▁";

inline bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

// In UTF-8, where the character after or before the one at `at` starts.
size_t NextCharacter(std::string_view text, size_t at);
size_t PreviousCharacter(std::string_view text, size_t at);

// These test the text's first character.
bool IsWhiteSpace(std::string_view text);
bool IsWordCharacter(std::string_view text);

absl::Status CheckUtf8(std::string_view text);

// A byte-level vocabulary spells each byte as one visible character.
std::string SpellingOfByte(int byte);
std::optional<std::string> BytesOfSpelling(std::string_view spelling);

}  // namespace ballast::formats
