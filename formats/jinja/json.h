#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "formats/jinja/value.h"

namespace ballast::jinja {

// Reads JSON, and keeps the order of each object's keys. The error is InvalidArgument for what is
// not JSON, and OutOfRange for a value that is too large or too deep for a template.
absl::StatusOr<Value> ParseJson(std::string_view text);

}  // namespace ballast::jinja
