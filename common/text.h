#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ballast {

bool IsUtf8(std::string_view text);

// One line of valid UTF-8 that is safe on a terminal: control characters and stray bytes become
// escapes such as \x1b.
std::string Printable(std::string_view text);

// At most `max_bytes` of UTF-8 text, with "..." after a cut. It never splits a character.
std::string Shortened(std::string_view text, size_t max_bytes);

// A user's text for a message: printable, shortened and in quotes.
std::string Quoted(std::string_view text);

// The candidate that the fewest edits turn `word` into, unless even that is a different word.
std::optional<std::string> Nearest(std::string_view word, std::span<const std::string> candidates);

// "1.50 GiB".
std::string FormatBytes(int64_t bytes);

// "1,234,567".
std::string FormatCount(int64_t count);

// "1 slot", "2 slots".
std::string Plural(int64_t count, std::string_view noun);

// The system's words for an errno value.
std::string ErrnoText(int error);

// 2 x `bytes` hexadecimal digits from the system's random source.
std::string RandomHex(int bytes);

}  // namespace ballast
