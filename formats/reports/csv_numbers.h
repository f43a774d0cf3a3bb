#pragma once

#include <optional>
#include <string_view>

namespace ballast::formats {

// Reads a finite number whose decimal mark is `decimal_mark`, a point or a comma. The other of the
// two, a space or an apostrophe may separate thousands.
std::optional<double> ParseNumber(std::string_view cell, char decimal_mark);

// Tells from all the numbers in a file whether "1.234" is a fraction or a count.
class DecimalMarkSurvey {
 public:
  // Returns whether the cell can be read both ways.
  bool Add(std::string_view cell);

  // Returns the decimal mark, or nothing if the numbers allow both readings and the two differ by
  // more than a common factor.
  std::optional<char> Conclude(char delimiter) const;

 private:
  std::optional<char> proven_;
  std::optional<char> doubtful_;
  bool both_doubtful_ = false;
  bool doubtful_ends_in_zero_ = false;
  bool has_unmarked_ = false;
};

}  // namespace ballast::formats
