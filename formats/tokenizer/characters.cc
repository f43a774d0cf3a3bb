#include "formats/tokenizer/characters.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

#include "common/text.h"

namespace ballast::formats {
namespace {

// Returns the first code point, or a negative number if the text does not start with one.
int32_t FirstCode(std::string_view text) {
  int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return code;
}

// Visible Latin-1 characters stand for themselves, and the others take the codes from 256 in order.
constexpr std::array<int32_t, 256> kCodeOfByte = [] {
  std::array<int32_t, 256> codes{};
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : next++;
  }
  return codes;
}();

constexpr std::array<int, 512> kByteOfCode = [] {
  std::array<int, 512> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

size_t NextCharacter(std::string_view text, size_t at) {
  ++at;
  while (at < text.size() && !StartsCharacter(text[at])) ++at;
  return at;
}

size_t PreviousCharacter(std::string_view text, size_t at) {
  --at;
  while (at > 0 && !StartsCharacter(text[at])) --at;
  return at;
}

bool IsWhiteSpace(std::string_view text) {
  const int32_t code = FirstCode(text);
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordCharacter(std::string_view text) {
  const utf8proc_category_t category = utf8proc_category(FirstCode(text));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

absl::Status CheckUtf8(std::string_view text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "The text is not UTF-8, which is all that this tokenizer reads. Save it as UTF-8.");
}

std::string SpellingOfByte(int byte) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(kCodeOfByte[byte], bytes.data())};
}

std::optional<std::string> BytesOfSpelling(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size(); at = NextCharacter(spelling, at)) {
    const int32_t code = FirstCode(spelling.substr(at));
    if (code < 0 || code >= std::ssize(kByteOfCode) || kByteOfCode[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[code]);
  }
  return bytes;
}

}  // namespace ballast::formats
