#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ballast {

bool IsUtf8(std::string_view text);

// Makes any bytes one line of valid UTF-8 that is safe on a terminal. Control characters,
// overrides of the text's direction and invalid bytes become escapes such as \x1b and \u202e.
std::string Printable(std::string_view text);

// Truncates UTF-8 text to `max_bytes`, and then appends "...". It never splits a character.
std::string Shortened(std::string_view text, size_t max_bytes);

// Prepares a user's text for an error message: it is made printable, shortened and put in quotes.
std::string Quoted(std::string_view text);

// The candidate with the smallest edit distance from `word`, for a "did you mean" hint. It returns
// nothing if even that one is too far off to be a typo.
std::optional<std::string> Nearest(std::string_view word, std::span<const std::string> candidates);

// Formats a size in binary units, such as "1.50 GiB".
std::string FormatBytes(int64_t bytes);

// Formats a number with thousands separators, such as "1,234,567".
std::string FormatCount(int64_t count);

// Formats a count with its noun, such as "1 slot" or "2 slots".
std::string Plural(int64_t count, std::string_view noun);

// A thread-safe `strerror`.
std::string ErrnoText(int error);

// Draws so many bytes from the system's random source, and returns two hexadecimal digits for each.
std::string RandomHex(int bytes);

}  // namespace ballast
