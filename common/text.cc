#include "common/text.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "utf8_validity.h"

namespace ballast {
namespace {

constexpr size_t kMaxQuotedBytes = 300;

// The Levenshtein distance. It returns `limit` early once the distance cannot be below that.
size_t EditDistance(std::string_view a, std::string_view b, size_t limit) {
  if (a.size() >= b.size() + limit || b.size() >= a.size() + limit) return limit;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    size_t diagonal = row[0];
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (a[i - 1] == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
    // Distances never fall along a diagonal of the table, so the cell of this row that is on the
    // result's diagonal is a lower bound.
    if (i + b.size() >= a.size() && row[i + b.size() - a.size()] >= limit) return limit;
  }
  return row.back();
}

void AppendEscape(char byte, std::string& out) {
  absl::StrAppendFormat(&out, "\\x%02x", static_cast<unsigned char>(byte));
}

// Returns the code point that `text` starts with, if it breaks the line or overrides the direction
// of what follows. Otherwise it returns 0. `text` is UTF-8.
int LayoutControlAt(std::string_view text) {
  if (!text.starts_with('\xE2')) return 0;
  const int code = 0x2000 | (text[1] & 0x3F) << 6 | (text[2] & 0x3F);
  return (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069) ? code : 0;
}

}  // namespace

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    for (size_t i = 0; i < valid; ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      // U+0080 to U+009F are control characters too.
      if (byte == 0xC2 && static_cast<unsigned char>(text[i + 1]) < 0xA0) {
        AppendEscape(text[++i], out);
      } else if (byte < 0x20 || byte == 0x7F) {
        AppendEscape(text[i], out);
      } else if (const int code = LayoutControlAt(text.substr(i)); code != 0) {
        absl::StrAppendFormat(&out, "\\u%04x", code);
        i += 2;
      } else {
        out += text[i];
      }
    }
    if (valid == text.size()) break;
    AppendEscape(text[valid], out);
    text.remove_prefix(valid + 1);
  }
  return out;
}

std::string Shortened(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  size_t end = max_bytes;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  return absl::StrCat(text.substr(0, end), "...");
}

std::string Quoted(std::string_view text) {
  return absl::StrCat("'", Printable(Shortened(text, kMaxQuotedBytes)), "'");
}

std::optional<std::string> Nearest(std::string_view word, std::span<const std::string> candidates) {
  word = word.substr(0, 100);
  std::optional<std::string> best;
  size_t best_distance = std::max<size_t>(2, word.size() / 2) + 1;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = EditDistance(word, candidate, best_distance);
        distance < best_distance) {
      best_distance = distance;
      best = candidate;
    }
  }
  return best;
}

std::string FormatBytes(int64_t bytes) {
  if (std::abs(bytes) < 1024) return absl::StrCat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    if (std::abs(value) < 1024) return absl::StrFormat("%.2f %s", value, unit);
    value /= 1024;
  }
  return absl::StrFormat("%.2f PiB", value);
}

std::string FormatCount(int64_t count) {
  std::string digits = absl::StrCat(count);
  const int64_t first_digit = count < 0 ? 1 : 0;
  for (int64_t at = std::ssize(digits) - 3; at > first_digit; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string Plural(int64_t count, std::string_view noun) {
  return absl::StrCat(FormatCount(count), " ", noun, count == 1 ? "" : "s");
}

std::string ErrnoText(int error) { return std::generic_category().message(error); }

std::string RandomHex(int bytes) {
  std::random_device source;
  std::string hex;
  for (int i = 0; i < bytes; ++i) absl::StrAppendFormat(&hex, "%02x", source() & 0xFFU);
  return hex;
}

}  // namespace ballast
