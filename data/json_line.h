#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace ballast::data {

// The string at `key` of one line of JSON Lines. The line's other values may be anything that
// Python's `json` reads: NaN, Infinity, numbers of any size, and halves of surrogate pairs.
absl::StatusOr<std::string> TextOfJsonLine(std::string_view line, const std::string& key);

// Makes such a line strict JSON. Each number that JSON lacks becomes null, and each half of a
// surrogate pair becomes `stand_in`.
std::string AsStrictJson(std::string_view line, char stand_in);

}  // namespace ballast::data
