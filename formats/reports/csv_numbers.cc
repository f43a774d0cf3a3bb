#include "formats/reports/csv_numbers.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace ballast::formats {
namespace {

constexpr size_t kLongestNumber = 400;

char OtherMark(char mark) { return mark == '.' ? ',' : '.'; }

bool IsDigits(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isdigit); }

// Digits may be grouped as in "1 234 567", or as in India's "12 34 567".
bool IsGrouped(std::string_view whole) {
  const size_t first = whole.find(' ');
  if (first == 0 || first > 3 || whole.front() == '0') return false;
  for (size_t at = first; at != std::string_view::npos;) {
    const size_t next = whole.find(' ', at + 1);
    const size_t digits = std::min(next, whole.size()) - at - 1;
    if (digits != 3 && (digits != 2 || next == std::string_view::npos)) return false;
    at = next;
  }
  return true;
}

std::optional<double> ParsePlain(std::string_view text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> ParseNumber(std::string_view cell, char decimal_mark) {
  if (cell.size() > kLongestNumber) return std::nullopt;
  if (IsDigits(cell)) return ParsePlain(cell);
  std::string text = absl::StrReplaceAll(
      cell, {{"\u00A0", " "}, {"\u202F", " "}, {"\u2009", " "}, {"\u2019", " "}, {"'", " "}});
  std::ranges::replace(text, OtherMark(decimal_mark), ' ');
  std::ranges::replace(text, decimal_mark, '.');
  if (text.find_first_not_of("0123456789 .+-eE") != std::string::npos) return std::nullopt;
  if (text.find(' ') == std::string::npos) return ParsePlain(text);

  const size_t start = text.starts_with('+') || text.starts_with('-') ? 1 : 0;
  const size_t end = std::min(text.find_first_of(".eE"), text.size());
  if (text.rfind(' ') > end || !IsGrouped(std::string_view(text).substr(start, end - start))) {
    return std::nullopt;
  }
  std::erase(text, ' ');
  return ParsePlain(text);
}

bool DecimalMarkSurvey::Add(std::string_view cell) {
  if (proven_) return false;
  const size_t mark = cell.find_first_of(".,");
  if (mark == std::string_view::npos) {
    has_unmarked_ = true;
    return false;
  }
  const bool with_point = ParseNumber(cell, '.').has_value();
  const bool with_comma = ParseNumber(cell, ',').has_value();
  if (with_point != with_comma) proven_ = with_point ? '.' : ',';
  if (!with_point || !with_comma) return false;
  both_doubtful_ |= doubtful_ && *doubtful_ != cell[mark];
  doubtful_ = cell[mark];
  doubtful_ends_in_zero_ |= cell.ends_with('0');
  return true;
}

std::optional<char> DecimalMarkSurvey::Conclude(char delimiter) const {
  if (proven_) return proven_;
  if (!doubtful_ || delimiter == ',') return '.';
  if (both_doubtful_) return std::nullopt;
  // A program that writes "496" would not pad a fraction to "1.230". And where every number has
  // three digits after its mark, the readings differ only in scale.
  if (doubtful_ends_in_zero_ || !has_unmarked_) return OtherMark(*doubtful_);
  return std::nullopt;
}

}  // namespace ballast::formats
