#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/jinja/builtins.h"
#include "formats/jinja/operators.h"
#include "formats/jinja/print.h"
#include "formats/jinja/strings.h"

namespace ballast::jinja {

namespace {

using Method = Value (*)(const Value& self, const Arguments& in);
using MethodTable = std::map<std::string_view, Method>;

std::optional<std::string_view> TextIfGiven(const Value& value) {
  return value.is_absent() ? std::nullopt : std::optional<std::string_view>(value.text());
}

void AllowArguments(size_t most, const Arguments& in) {
  if (in.positional.size() > most) throw Error("a method's further arguments are not supported");
}

template <Ends kEnds>
Value StripMethod(const Value& self, const Arguments& in) {
  return Value::String(Strip(self.text(), kEnds, TextIfGiven(in.Get(0))));
}

template <Case kCase>
Value CaseMethod(const Value& self, const Arguments& /*in*/) {
  return Value::String(WithCase(self.text(), kCase));
}

template <Ends kEnd>
Value HasAffix(const Value& self, const Arguments& in) {
  AllowArguments(1, in);
  const Value given = in.Get(0);
  in.budget.Spend(given.bytes() / kBytesPerStep);
  const auto matches = [&self](const Value& affix) {
    return kEnd == Ends::kLeft ? self.text().starts_with(affix.text())
                               : self.text().ends_with(affix.text());
  };
  return Value::Bool(given.is(Value::Kind::kList) ? std::ranges::any_of(given.items(), matches)
                                                  : matches(given));
}

// `rsplit` is `split` on the bytes in reverse, which finds the same whole characters.
template <Ends kFrom>
Value SplitMethod(const Value& self, const Arguments& in) {
  const auto turned = [](std::string_view text) {
    return kFrom == Ends::kLeft ? std::string(text) : std::string(text.rbegin(), text.rend());
  };
  const Value given = in.Get(0, "sep");
  const std::string text = turned(self.text());
  std::optional<std::string> separator;
  if (!given.is_absent() || kFrom == Ends::kRight) separator = turned(given.text());
  Value::Items parts;
  for (const std::string_view part :
       Split(text, separator, in.Get(1, "maxsplit", Value::Int(-1)).integer())) {
    parts.push_back(Value::String(turned(part)));
  }
  if (kFrom == Ends::kRight) std::ranges::reverse(parts);
  return Value::List(std::move(parts));
}

Value FindInString(const Value& self, const Arguments& in) {
  AllowArguments(1, in);
  const std::string_view text = self.text();
  const size_t at = FindText(text, in.Get(0).text());
  return Value::Int(at == std::string_view::npos ? -1 : CountCharacters(text.substr(0, at)));
}

// A null method is one that Python has and this engine lacks.
const MethodTable& StringMethods() {
  static const auto* const table = new MethodTable{
      {"strip", StripMethod<Ends::kBoth>},
      {"lstrip", StripMethod<Ends::kLeft>},
      {"rstrip", StripMethod<Ends::kRight>},
      {"lower", CaseMethod<Case::kLower>},
      {"upper", CaseMethod<Case::kUpper>},
      {"capitalize", CaseMethod<Case::kCapitalized>},
      {"title", CaseMethod<Case::kTitle>},
      {"startswith", HasAffix<Ends::kLeft>},
      {"endswith", HasAffix<Ends::kRight>},
      {"split", SplitMethod<Ends::kLeft>},
      {"rsplit", SplitMethod<Ends::kRight>},
      {"find", FindInString},
      {"replace",
       [](const Value& self, const Arguments& in) { return ApplyFilter("replace", self, in); }},
      {"join",
       [](const Value& self, const Arguments& in) {
         return Value::String(Join(Iterate(in.Get(0)).items(), self.text()));
       }},
      {"count", nullptr},
      {"format", nullptr},
      {"index", nullptr},
      {"splitlines", nullptr}};
  return *table;
}

const MethodTable& DictMethods() {
  static const auto* const table = new MethodTable{
      {"items", [](const Value& self, const Arguments&) { return PairsOf(self); }},
      {"keys", [](const Value& self, const Arguments&) { return Value::List(self.keys()); }},
      {"values", [](const Value& self, const Arguments&) { return Value::List(self.items()); }},
      {"copy", [](const Value& self, const Arguments&) { return self; }},
      {"get", [](const Value& self, const Arguments& in) {
         const Value found = self.Find(in.Get(0));
         return found.is(Value::Kind::kUndefined) ? in.Get(1, "", Value::None()) : found;
       }}};
  return *table;
}

}  // namespace

Value FindMethod(const Value& object, std::string_view name) {
  if (!object.is_string() && !object.is(Value::Kind::kDict)) return {};
  const MethodTable& table = object.is_string() ? StringMethods() : DictMethods();
  const auto found = table.find(name);
  if (found == table.end()) return {};
  return Value::Function(
      [object, found](const Arguments& in) {
        if (found->second == nullptr)
          throw Error(absl::StrCat("the method ", Quoted(found->first), " is not supported"));
        in.budget.Spend(object.steps());
        return found->second(object, in);
      },
      object);
}

std::string Join(const Value::Items& items, std::string_view separator) {
  std::string text;
  for (bool is_first = true; const Value& item : items) {
    absl::StrAppend(&text, std::exchange(is_first, false) ? "" : separator, ToText(item));
    CheckSize(std::ssize(text));
  }
  return text;
}

Value PairsOf(const Value& dict) {
  if (!dict.is(Value::Kind::kDict) && !dict.is(Value::Kind::kUndefined))
    throw Error(absl::StrCat(dict.Described(), " is used as a dictionary"));
  Value::Items pairs;
  for (size_t i = 0; i < dict.keys().size(); ++i)
    pairs.push_back(Value::List({dict.keys()[i], dict.items()[i]}, Value::Flavor::kTuple));
  return Value::List(std::move(pairs));
}

}  // namespace ballast::jinja
