#include "formats/files/text_encoding.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::formats {

absl::StatusOr<std::string> ConsumeUtf16(std::string& input, bool big_endian, bool is_last,
                                         const std::filesystem::path& path) {
  iconv_t converter = iconv_open("UTF-8", big_endian ? "UTF-16BE" : "UTF-16LE");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s is in UTF-16, for which iconv could not load a converter: %s. Save it as UTF-8.",
        Quoted(path.string()), ErrnoText(errno)));
  }
  std::string output(input.size() / 2 * 3, '\0');  // Two bytes of UTF-16 become at most three.
  char* in = input.data();
  char* out = output.data();
  size_t in_left = input.size();
  size_t out_left = output.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  // EINVAL means that the input ends inside a character.
  const bool is_valid = in_left == 0 || (errno == EINVAL && !is_last);
  iconv_close(converter);
  if (!is_valid) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s starts like UTF-16 but is not. Save it as UTF-8.", Quoted(path.string())));
  }
  input.erase(0, input.size() - in_left);
  output.resize(output.size() - out_left);
  return output;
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
