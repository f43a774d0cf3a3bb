#pragma once

#include <cstdint>
#include <string>

#include "arrow/array.h"

namespace ballast::formats {

// Appends one element as JSON. A struct's null fields are left out, because Parquet gives every
// record the fields of all, and templates ask whether a message has a key. A message's `content`
// stays. A value that JSON lacks, such as an image or a date, is null.
void AppendJson(const arrow::Array& array, int64_t index, std::string& json);

}  // namespace ballast::formats
