// The part of `pickle.h` that looks into values.
#include <cmath>

#include "formats/megatron/pickle.h"

namespace ballast::megatron {
namespace {

bool HasEntries(const Value& value) {
  return value.kind == Value::Kind::kDict || value.kind == Value::Kind::kObject;
}

}  // namespace

const Value& Value::None() {
  static const Value none;
  return none;
}

bool Value::Is(std::string_view module_name, std::string_view name) const {
  return (kind == Kind::kName || kind == Kind::kObject) && module == module_name && text == name;
}

std::optional<double> Value::Number() const {
  if (kind == Kind::kInteger) return static_cast<double>(integer);
  return kind == Kind::kReal ? std::optional(real) : std::nullopt;
}

std::optional<int64_t> Value::Count() const {
  const double number = Number().value_or(-1);
  if (number >= 0 && number <= 0x1p53 && number == std::floor(number))
    return static_cast<int64_t>(number);
  return std::nullopt;
}

const Value& Value::At(size_t index) const {
  return kind == Kind::kList && index < items.size() ? *items[index] : None();
}

const Value& Value::Argument(size_t index) const {
  return arguments != nullptr ? arguments->At(index) : None();
}

const Value& Value::operator[](std::string_view key) const {
  // The limit keeps many lookups in one shared record from taking quadratic time.
  constexpr size_t kMaxRecordEntries = 128;
  const Value& record = kind == Kind::kObject && items.empty() ? Attributes() : *this;
  if (!HasEntries(record) || record.items.size() > 2 * kMaxRecordEntries) return None();
  for (size_t end = record.items.size(); end >= 2; end -= 2) {
    const Value& name = *record.items[end - 2];
    if (name.kind == Kind::kText && name.text == key) return *record.items[end - 1];
  }
  return None();
}

std::vector<Value::Pair> Value::Entries() const {
  std::vector<Pair> entries;
  for (size_t i = 0; HasEntries(*this) && i + 1 < items.size(); i += 2)
    entries.emplace_back(items[i], items[i + 1]);
  return entries;
}

const Value& Value::Attributes() const {
  return state != nullptr && state->kind == Kind::kDict ? *state : None();
}

}  // namespace ballast::megatron
