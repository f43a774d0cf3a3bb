#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/script/arithmetic.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

constexpr size_t kMaxValueBytes = 256 << 10;
constexpr int64_t kMaxElements = 16 << 10;

// "a[i]" gives "a" and "i".
std::pair<std::string, std::string> NameAndIndex(const std::string& text) {
  const size_t size = NameLength(text);
  if (size == text.size()) return {text, "0"};
  return {text.substr(0, size), std::string(absl::StripSuffix(text.substr(size + 1), "]"))};
}

}  // namespace

const Variable* Shell::Find(const std::string& name) const {
  const auto found = state_.variables.find(name);
  return found == state_.variables.end() || found->second.values.empty() ? nullptr : &found->second;
}

std::string Shell::Scalar(const std::string& name) {
  const Variable* variable = Find(name);
  return variable != nullptr && Spend(std::ssize(variable->values[0])) ? variable->values[0] : "";
}

std::string Shell::Unset(const std::string& name) {
  const std::string shown = Printable(Shortened(name, 100));
  const bool is_argument = !name.empty() && absl::ascii_isdigit(name[0]);
  return outcome_.unknowns.Mark(
      {.kind = Unknown::kUnset,
       .origin = Origin(),
       .what =
           absl::StrCat("$", shown, is_argument ? ", which is not given" : ", which is not set"),
       .fix = is_argument ? "Put the script's arguments after `--`"
                          : absl::StrCat("Set it with --env ", shown, "=VALUE"),
       .is_argument = is_argument});
}

std::string Shell::Bounded(std::string text) {
  if (Spend(std::ssize(text)) && text.size() <= kMaxValueBytes) return text;
  return Opaque(absl::StrCat("a value of more than ", FormatBytes(kMaxValueBytes)));
}

void Shell::Set(const std::string& name, std::string value) {
  Words& values = state_.variables[name].values;
  if (values.empty()) values.emplace_back();
  values[0] = Bounded(std::move(value));
}

void Shell::SetArray(const std::string& name, Words values) {
  if (std::ssize(values) > kMaxElements) {
    values = {Opaque(absl::StrCat("an array of more than ", Plural(kMaxElements, "word")))};
  }
  for (const std::string& value : values) Spend(std::ssize(value) + 32);
  Variable& variable = state_.variables[name];
  variable = {.values = std::move(values), .is_array = true, .exported = variable.exported};
}

std::optional<std::string> Shell::Element(const std::string& name, const std::string& index) {
  const bool by_key = Find(name) != nullptr && Find(name)->is_associative;
  std::string key = by_key ? Bare(index) : Arithmetic(index);
  const Variable* variable = Find(name);
  if (variable == nullptr) return std::nullopt;
  if (IsOpaque(key)) return key;
  const Words& values = variable->values;
  int64_t at = 0;
  if (by_key) {
    Spend(std::ssize(values));
    at = std::ranges::find(variable->keys, key) - variable->keys.begin();
  } else if (absl::SimpleAtoi(key, &at) && at < 0) {
    at += std::ssize(values);
  }
  // An unknown word may expand to several words.
  if (!by_key && !IsEmpty(values.back()).has_value() && at >= std::ssize(values)) {
    return values.back();
  }
  if (at < 0 || at >= std::ssize(values)) return std::nullopt;
  return values[at];
}

void Shell::SetElement(const std::string& name, const std::string& index,
                       const std::string& value) {
  const bool by_key = state_.variables[name].is_associative;
  const std::string key = by_key ? Bare(index) : Arithmetic(index);
  if (IsOpaque(key)) return SetArray(name, {key});
  Variable& variable = state_.variables[name];
  int64_t at = 0;
  if (by_key) {
    at = std::ranges::find(variable.keys, key) - variable.keys.begin();
    if (at == std::ssize(variable.keys)) variable.keys.push_back(key);
  } else if (absl::SimpleAtoi(key, &at) && at < 0) {
    at += std::ssize(variable.values);
  }
  if (at < 0 || at >= kMaxElements) return SetArray(name, {Opaque("an index out of range")});
  Spend(32 * std::max<int64_t>(at - std::ssize(variable.values), 0) + at);
  if (at >= std::ssize(variable.values)) variable.values.resize(at + 1);
  variable.is_array |= at > 0;
  variable.values[at] = Bounded(value);
}

void Shell::Assign(const Assignment& assignment) {
  const std::string& name = assignment.name;
  if (!assignment.is_array) {
    const std::string value = Text(assignment.values[0]);
    const std::string index = assignment.index ? Text(*assignment.index) : "0";
    SetElement(name, index, (assignment.appends ? Element(name, index).value_or("") : "") + value);
  } else if (state_.variables[name].is_associative) {
    if (!assignment.appends) state_.variables[name] = {.is_associative = true};
    for (const Word& word : assignment.values) {
      const std::string entry = Text(word);  // [key]=value
      const size_t end = entry.find("]=");
      if (!entry.starts_with('[') || end == std::string::npos) continue;
      SetElement(name, entry.substr(1, end - 1), entry.substr(end + 2));
    }
  } else {
    Words values = assignment.appends ? state_.variables[name].values : Words{};
    for (const Word& word : assignment.values) AppendFields(word, values);
    SetArray(name, std::move(values));
  }
}

std::string Shell::Arithmetic(const std::string& expression) {
  // Most are plain numbers, such as every scalar's index.
  if (expression.size() == 1 && absl::ascii_isdigit(expression[0])) return expression;
  const DepthGuard level(*this);
  if (!Spend(16 * std::ssize(expression))) return Opaque("arithmetic");
  const bool has_hole = IsOpaque(expression) || HasMark(expression, Unknown::kUnset);
  std::string cause = has_hole ? FirstMarkAs(expression, Unknown::kOpaque) : "";
  const ArithmeticVariables variables = {
      .get = [&](const std::string& text) -> std::optional<int64_t> {
        const auto [name, index] = NameAndIndex(text);
        const std::string value = Arithmetic(Element(name, index).value_or("0"));
        if (int64_t number = 0; absl::SimpleAtoi(value, &number)) return number;
        if (cause.empty()) cause = value;
        return std::nullopt;
      },
      .set =
          [&](const std::string& text, std::optional<int64_t> value) {
            const auto [name, index] = NameAndIndex(text);
            if (!value && cause.empty()) cause = Opaque("arithmetic that bash would refuse");
            SetElement(name, index, value && !has_hole ? absl::StrCat(*value) : cause);
          }};
  // An expression with an unknown part is still evaluated, so that `x = $(date)` marks x as
  // unknown.
  const std::optional<int64_t> value = Calculate(KnownPart(expression), variables);
  if (value && !has_hole) return absl::StrCat(*value);
  if (!cause.empty()) return cause;
  return Opaque(
      absl::StrCat(Quoted(KnownPart(expression)), ", which is not arithmetic on whole numbers"));
}

}  // namespace ballast::formats::script
