#pragma once

#include <string>
#include <string_view>

#include "formats/jinja/value.h"

namespace ballast::jinja {

// The methods, filters and tests that a template can use. An unknown filter or test is refused by
// name.

// The method of a string or a dictionary, bound to it. It is undefined if Python has none.
Value FindMethod(const Value& object, std::string_view name);

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments);
bool ApplyTest(std::string_view name, const Value& input, const Arguments& arguments);

// The items' texts, with the separator between them.
std::string Join(const Value::Items& items, std::string_view separator);
// A dictionary's keys and values, as a list of tuples.
Value PairsOf(const Value& dict);

}  // namespace ballast::jinja
