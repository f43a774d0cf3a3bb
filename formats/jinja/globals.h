#pragma once

#include <deque>
#include <string_view>

#include "absl/time/civil_time.h"
#include "formats/jinja/value.h"

namespace ballast::jinja {

// The functions that Jinja and transformers give every template. It is undefined for another name.
// `namespaces` owns those that `namespace()` makes.
Value FindGlobal(std::string_view name, absl::CivilDay today,
                 std::deque<Value::Variables>& namespaces);

}  // namespace ballast::jinja
