#include "formats/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/text.h"
#include "formats/jinja/builtins.h"
#include "formats/jinja/print.h"
#include "formats/jinja/strings.h"

namespace ballast::jinja {

namespace {

Error Unsupported(std::string_view name, const Value& left, const Value& right) {
  return Error{absl::StrFormat("%s and %s cannot be joined by %s", left.Described(),
                               right.Described(), name)};
}

Value IntegerResult(std::string_view name, int64_t a, int64_t b) {
  int64_t result = 0;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (name == "**") {
    // Only 0, 1 and -1 have more than 64 powers that fit, and theirs repeat.
    result = 1;
    for (int64_t i = 0; i < std::min(b, 64 + b % 2); ++i)
      overflows |= __builtin_mul_overflow(result, a, &result);
  } else if (overflows = a == INT64_MIN && b == -1; !overflows) {
    // Python rounds a quotient down, where C++ rounds it towards 0.
    const bool adjusts = a % b != 0 && (a < 0) != (b < 0);
    result = name == "%" ? a % b + (adjusts ? b : 0) : a / b - (adjusts ? 1 : 0);
  }
  if (overflows) throw Error("an integer grows beyond 64 bits");
  return Value::Int(result);
}

Value NumberResult(std::string_view name, const Value& left, const Value& right) {
  const double a = left.number();
  const double b = right.number();
  if (b == 0 && (name.starts_with('/') || name == "%")) throw Error("it divides by zero");
  if (left.is_integer() && right.is_integer() && name != "/" && (name != "**" || b >= 0))
    return IntegerResult(name, left.integer(), right.integer());
  if (name == "+" || name == "-") return Value::Float(name == "+" ? a + b : a - b);
  if (name == "*" || name == "/") return Value::Float(name == "*" ? a * b : a / b);
  if (name == "**") return Value::Float(std::pow(a, b));
  return Value::Float(name == "//" ? std::floor(a / b) : a - b * std::floor(a / b));
}

// A string that is added to one marked `safe` is escaped for HTML, as MarkupSafe does.
Value JoinStrings(const Value& left, const Value& right) {
  constexpr auto kMarkup = Value::Flavor::kMarkup;
  if (left.flavor() != kMarkup && right.flavor() != kMarkup)
    return Value::String(left.text() + right.text());
  const auto escaped = [](const Value& value) {
    if (value.flavor() == kMarkup) return value.text();
    return absl::StrReplaceAll(
        value.text(),
        {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}});
  };
  return Value::String(escaped(left) + escaped(right), kMarkup);
}

Value Repeat(const Value& value, int64_t times) {
  times = value ? std::clamp<int64_t>(times, 0, kMaxValueBytes + 1) : 0;
  CheckSize(times * std::max<int64_t>(1, value.bytes() - kBytesPerStep));
  if (value.is_string()) {
    std::string text;
    for (int64_t i = 0; i < times; ++i) text += value.text();
    return Value::String(text);
  }
  Value::Items items;
  for (int64_t i = 0; i < times && !value.items().empty(); ++i)
    items.insert(items.end(), value.items().begin(), value.items().end());
  return Value::List(std::move(items), value.flavor());
}

bool IsSequence(const Value& value) { return value.is_string() || value.is(Value::Kind::kList); }

bool IsLess(const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return left.number() < right.number();
  if (left.is_string() && right.is_string()) return left.text() < right.text();
  if (!left.is(Value::Kind::kList) || !right.is(Value::Kind::kList))
    throw Unsupported("<", left, right);
  const auto [one, other] = std::ranges::mismatch(left.items(), right.items());
  return other != right.items().end() && (one == left.items().end() || IsLess(*one, *other));
}

bool Contains(const Value& container, const Value& part, Budget& budget) {
  if (container.is(Value::Kind::kDict)) {
    budget.Spend(part.steps());
    return !container.Find(part).is(Value::Kind::kUndefined);
  }
  if (container.is_string()) {
    budget.Spend(container.steps());
    return FindText(container.text(), part.text()) != std::string::npos;
  }
  return std::ranges::any_of(Iterate(container).items(),
                             [&](const Value& item) { return Compare("==", item, part, budget); });
}

Value LoopAttribute(const Value& loop, const std::string& name) {
  const int64_t index = loop.loop_index();
  const int64_t length = std::ssize(loop.items());
  if (name == "index0" || name == "index") return Value::Int(name == "index" ? index + 1 : index);
  if (name == "first" || name == "last")
    return Value::Bool(index == (name == "last" ? length - 1 : 0));
  if (name == "length") return Value::Int(length);
  if (name == "revindex") return Value::Int(length - index);
  if (name == "revindex0") return Value::Int(length - index - 1);
  if (name == "previtem") return index > 0 ? loop.items()[index - 1] : Value();
  if (name == "nextitem") return index + 1 < length ? loop.items()[index + 1] : Value();
  throw Error(absl::StrCat("loop.", Shortened(name, 60), " is not supported"));
}

void RequireDefined(const Value& object) {
  if (object.is(Value::Kind::kUndefined))
    throw Error(absl::StrCat(object.Described(), " is looked into"));
}

}  // namespace

Value ApplyBinary(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") return Value::String(ToText(left) + ToText(right));
  if (left.is_number() && right.is_number()) return NumberResult(name, left, right);
  if (name == "*" && IsSequence(left) && right.is_integer()) return Repeat(left, right.integer());
  if (name == "*" && IsSequence(right) && left.is_integer()) return Repeat(right, left.integer());
  if (name != "+" || !IsSequence(left) || left.kind() != right.kind())
    throw Unsupported(name, left, right);
  if (left.is_string()) return JoinStrings(left, right);
  Value::Items items = left.items();
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::List(std::move(items), left.flavor());
}

bool Compare(std::string_view name, const Value& left, const Value& right, Budget& budget) {
  if (name.ends_with("in")) return Contains(right, left, budget) == (name == "in");
  budget.Spend(std::min(left.bytes(), right.bytes()) / kBytesPerStep);
  if (name == "==" || name == "!=") return (left == right) == (name == "==");
  return (name.starts_with('<') ? IsLess(left, right) : IsLess(right, left)) ||
         (name.ends_with('=') && left == right);
}

Value Iterate(const Value& value) {
  if (value.is(Value::Kind::kList)) return value;
  if (value.is(Value::Kind::kDict) || value.is(Value::Kind::kUndefined))
    return Value::List(value.keys());
  if (!value.is_string()) throw Error(absl::StrCat(value.Described(), " is used as a list"));
  CheckSize(std::ssize(value.text()) * kBytesPerStep);
  Value::Items characters;
  for (std::string_view rest = value.text(); !rest.empty();
       rest.remove_prefix(characters.back().text().size())) {
    characters.push_back(Value::String(rest.substr(0, FirstCharacter(rest).bytes)));
  }
  return Value::List(std::move(characters));
}

int64_t Length(const Value& value) {
  if (value.is_string()) return CountCharacters(value.text());
  return std::ssize(value.is(Value::Kind::kDict) ? value.items() : Iterate(value).items());
}

Value GetAttribute(const Value& object, const Value& name) {
  RequireDefined(object);
  if (object.is(Value::Kind::kLoop)) return LoopAttribute(object, name.text());
  if (object.is(Value::Kind::kNamespace)) {
    const auto found = object.variables().find(name.text());
    if (found != object.variables().end()) return found->second;
  }
  if (Value method = FindMethod(object, name.text())) return method;
  const Value entry = object.Find(name);
  return entry.is(Value::Kind::kUndefined) ? Value::Undefined(name.text()) : entry;
}

Value GetItem(const Value& object, const Value& key) {
  RequireDefined(object);
  if (Value entry = object.Find(key); !entry.is(Value::Kind::kUndefined)) return entry;
  if (key.is_string()) return GetAttribute(object, key);
  if (!key.is_integer() || !IsSequence(object)) return {};
  const int64_t length = Length(object);
  const int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
  if (index < 0 || index >= length) return {};
  if (!object.is_string()) return object.items()[index];
  return Slice(object, Value::Int(index), Value::Int(index + 1), Value::None());
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!IsSequence(object)) throw Error(absl::StrCat(object.Described(), " is sliced"));
  const int64_t length = Length(object);
  const int64_t stride = step.is_absent() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) throw Error("a slice has a step of 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_upper) {
    if (given.is_absent()) return is_upper ? lowest + length : lowest;
    const int64_t index = given.integer() < 0 ? given.integer() + length : given.integer();
    return std::clamp(index, lowest, lowest + length);
  };
  const int64_t begin = bound(start, stride < 0);
  const int64_t end = bound(stop, stride > 0);
  if (object.is_string() && stride == 1) {
    std::string_view rest = object.text();
    const auto skip = [&rest](int64_t characters) {
      for (; characters > 0; --characters) rest.remove_prefix(FirstCharacter(rest).bytes);
      return rest.data();
    };
    const char* const first = skip(begin);
    return Value::String({first, skip(end - begin)});
  }
  const Value all = Iterate(object);
  Value::Items items;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride)
    items.push_back(all.items()[i]);
  return object.is_string() ? Value::String(Join(items, ""))
                            : Value::List(std::move(items), object.flavor());
}

}  // namespace ballast::jinja
