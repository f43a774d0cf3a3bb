#include "formats/files/text_encoding.h"

#include <array>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::formats {
namespace {

void AppendUtf8(uint32_t code, std::string& out) {
  constexpr std::array<uint32_t, 4> kLeadBits = {0x00, 0xC0, 0xE0, 0xF0};
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeadBits[trailing] | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

}  // namespace

absl::StatusOr<std::string> FromUtf16(std::string_view input, bool big_endian,
                                      const std::filesystem::path& path) {
  const size_t high = big_endian ? 0 : 1;
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(input[at + high]) << 8 | static_cast<uint8_t>(input[at + 1 - high]);
  };
  std::string output;
  for (size_t at = 0; at + 1 < input.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < input.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    AppendUtf8(code, output);
  }
  // A surrogate without its partner has left bytes that are not UTF-8.
  if (input.size() % 2 == 0 && IsUtf8(output)) return output;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s starts like UTF-16 but is not. Save it as UTF-8.", Quoted(path.string())));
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

}  // namespace ballast::formats
