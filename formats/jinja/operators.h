#pragma once

#include <cstdint>
#include <string_view>

#include "formats/jinja/value.h"

namespace ballast::jinja {

// Python's operators, and Jinja's rules for attributes and items.

// `name` is one of + - ~ * / // % **.
Value ApplyBinary(std::string_view name, const Value& left, const Value& right);
// `name` is one of == != < <= > >=, "in" and "not in".
bool Compare(std::string_view name, const Value& left, const Value& right, Budget& budget);

// A list of a list's items, a dictionary's keys or a string's characters.
Value Iterate(const Value& value);
int64_t Length(const Value& value);

// `object.name` prefers a method to an entry, and `object[key]` an entry to a method.
Value GetAttribute(const Value& object, const Value& name);
Value GetItem(const Value& object, const Value& key);
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace ballast::jinja
