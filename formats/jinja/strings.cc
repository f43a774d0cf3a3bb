#include "formats/jinja/strings.h"

#include <utf8proc.h>

#include <array>
#include <cstring>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/jinja/limits.h"

namespace ballast::jinja {

Character FirstCharacter(std::string_view text) {
  int32_t code = 0;
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return bytes > 0 ? Character{code, static_cast<size_t>(bytes)} : Character{0xFFFD, 1};
}

void AppendCharacter(int32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

int64_t CountCharacters(std::string_view text) {
  int64_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(FirstCharacter(text).bytes);
  return count;
}

bool IsSpace(int32_t code) {
  const utf8proc_property_t& about = *utf8proc_get_property(code);
  return about.category == UTF8PROC_CATEGORY_ZS || about.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         about.bidi_class == UTF8PROC_BIDI_CLASS_B || about.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

std::string_view Strip(std::string_view text, Ends ends,
                       std::optional<std::string_view> characters) {
  std::set<int32_t> listed;
  for (std::string_view rest = characters.value_or(""); !rest.empty();
       rest.remove_prefix(FirstCharacter(rest).bytes)) {
    listed.insert(FirstCharacter(rest).code);
  }
  const auto goes = [&](std::string_view at) {
    const int32_t code = FirstCharacter(at).code;
    return characters ? listed.contains(code) : IsSpace(code);
  };
  while (ends != Ends::kRight && !text.empty() && goes(text))
    text.remove_prefix(FirstCharacter(text).bytes);
  while (ends != Ends::kLeft && !text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && text.size() - last < 4 && (text[last] & 0xC0) == 0x80) --last;
    if (!goes(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string WithCase(std::string_view text, Case wanted) {
  std::string out;
  for (bool after_letter = false; !text.empty();) {
    const auto [code, bytes] = FirstCharacter(text);
    const bool upper = wanted == Case::kUpper || (wanted == Case::kCapitalized && out.empty()) ||
                       (wanted == Case::kTitle && !after_letter);
    AppendCharacter(upper ? utf8proc_toupper(code) : utf8proc_tolower(code), out);
    after_letter = utf8proc_toupper(code) != utf8proc_tolower(code);
    text.remove_prefix(bytes);
  }
  return out;
}

size_t FindText(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (text.size() < from + part.size()) return std::string_view::npos;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::vector<std::string_view> Split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t most) {
  if (separator && separator->empty()) throw Error("a separator is empty");
  std::vector<std::string_view> parts;
  for (;; CheckSize(std::ssize(parts) * kBytesPerStep)) {
    size_t end = 0;
    if (separator) {
      end = FindText(text, *separator);
    } else if (text = Strip(text, Ends::kLeft); text.empty()) {
      return parts;
    }
    while (!separator && end < text.size() && !IsSpace(FirstCharacter(text.substr(end)).code))
      end += FirstCharacter(text.substr(end)).bytes;
    if (std::ssize(parts) == most || end >= text.size()) break;
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.value_or("").size());
  }
  parts.push_back(text);
  return parts;
}

std::string Replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most) {
  std::string out;
  for (const std::string_view part : Split(text, old, most)) {
    CheckSize(std::ssize(out.append(part).append(with)) - std::ssize(with));
  }
  out.resize(out.size() - with.size());
  return out;
}

}  // namespace ballast::jinja
