#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ballast::jinja {

// Python's string operations, on UTF-8. An invalid byte counts as one character.

struct Character {
  int32_t code = 0;
  size_t bytes = 0;
};

// `text` must not be empty.
Character FirstCharacter(std::string_view text);
void AppendCharacter(int32_t code, std::string& text);
int64_t CountCharacters(std::string_view text);
// `str.isspace`.
bool IsSpace(int32_t code);

enum class Ends { kLeft, kRight, kBoth };
// Removes those characters, or without any white space.
std::string_view Strip(std::string_view text, Ends ends = Ends::kBoth,
                       std::optional<std::string_view> characters = std::nullopt);

enum class Case { kLower, kUpper, kCapitalized, kTitle };
std::string WithCase(std::string_view text, Case wanted);

// `std::string_view::find`, in linear time whatever the two texts are.
size_t FindText(std::string_view text, std::string_view part, size_t from = 0);
// A negative `most` means no limit in these two. Without a separator, white space separates.
std::vector<std::string_view> Split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t most);
std::string Replace(std::string_view text, std::string_view old, std::string_view with,
                    int64_t most);

}  // namespace ballast::jinja
