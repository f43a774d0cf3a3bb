#include "formats/reports/csv_rows.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/text.h"

namespace ballast::formats {
namespace {

// This is the most columns that a spreadsheet can have.
constexpr size_t kMostCells = 16'384;

// A spreadsheet's errors, such as #REF! and ####, are values that must not be skipped.
bool StartsWithComment(std::string_view text) {
  if (!text.starts_with('#')) return false;
  const std::string_view word = text.substr(0, text.find_first_of(" \t\n,;|"));
  return word == "#" || std::ranges::any_of(word, absl::ascii_islower);
}

}  // namespace

std::string_view TrimCell(std::string_view cell) {
  for (size_t size = 0; size != cell.size();) {
    size = cell.size();
    cell = absl::StripAsciiWhitespace(cell);
    // Files that were joined keep their byte-order marks.
    for (const std::string_view blank : {"\u00A0", "\u200B", "\uFEFF"}) {
      cell = absl::StripSuffix(absl::StripPrefix(cell, blank), blank);
    }
  }
  return cell;
}

absl::Status CsvRows::Next() {
  cells_.clear();
  line_ = next_line_++;
  // A comment may hold anything, such as a lone quote.
  if (StartsWithComment(rest_)) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  while (!rest_.empty() && rest_.front() != '\n') {
    if (cells_.size() == kMostCells) {
      return absl::OutOfRangeError(absl::StrFormat(
          "the row has more than %s cells. Check its line ends.", FormatCount(kMostCells)));
    }
    ABSL_RETURN_IF_ERROR(ReadCell());
  }
  absl::ConsumePrefix(&rest_, "\n");
  while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  return absl::OkStatus();
}

absl::Status CsvRows::ReadCell() {
  while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  size_t end = 0;
  if (rest_.starts_with('"')) {
    do {
      end = rest_.find('"', end + 1);
      if (end == std::string_view::npos) {
        return absl::InvalidArgumentError("a quote is never closed. Close or remove it.");
      }
    } while (rest_.substr(++end).starts_with('"'));
    next_line_ += std::ranges::count(rest_.substr(0, end), '\n');
  }
  while (end < rest_.size() && rest_[end] != delimiter_ && rest_[end] != '\n') ++end;
  std::string_view cell = TrimCell(rest_.substr(0, end));
  if (cell.size() >= 2 && cell.front() == cell.back() && (cell[0] == '"' || cell[0] == '\'')) {
    cell = TrimCell(cell.substr(1, cell.size() - 2));
  }
  cells_.push_back(cell);
  rest_.remove_prefix(end);
  if (rest_.starts_with(delimiter_)) rest_.remove_prefix(1);
  return absl::OkStatus();
}

}  // namespace ballast::formats
