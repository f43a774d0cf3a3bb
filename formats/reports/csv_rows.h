#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace ballast::formats {

// Removes the blanks around a cell, no-break spaces included.
std::string_view TrimCell(std::string_view cell);

// Cuts delimited text with LF line ends into rows. A space as the delimiter stands for any run of
// blanks. The text must outlive this.
class CsvRows {
 public:
  CsvRows(std::string_view text, char delimiter, int64_t first_line = 1)
      : rest_(text), delimiter_(delimiter), next_line_(first_line) {}

  bool AtEnd() const { return rest_.empty(); }

  // Reads the next row. An error says what is wrong with it, but not where.
  absl::Status Next();

  // The row's cells, trimmed and unquoted, without empty ones at the end. A doubled quote stays
  // doubled.
  const std::vector<std::string_view>& cells() const { return cells_; }
  int64_t line() const { return line_; }
  char delimiter() const { return delimiter_; }

 private:
  absl::Status ReadCell();

  std::string_view rest_;
  char delimiter_;
  int64_t line_ = 0;
  int64_t next_line_;
  std::vector<std::string_view> cells_;
};

}  // namespace ballast::formats
