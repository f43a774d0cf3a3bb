#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

bool IsAll(std::string_view index) { return index == "@" || index == "*"; }

bool IsList(const WordPart& part) {
  return IsAll(part.text) || (!part.index.empty() && IsAll(Literal(part.index[0])));
}

std::string ChangeCase(std::string_view operation, std::string text) {
  const size_t count = operation.size() == 2 ? text.size() : std::min<size_t>(text.size(), 1);
  for (size_t i = 0; i < count; ++i) {
    text[i] = operation[0] == '^' ? absl::ascii_toupper(text[i]) : absl::ascii_tolower(text[i]);
  }
  return text;
}

}  // namespace

bool Shell::Matches(const std::string& pattern, const std::string& text) {
  const int64_t passes = absl::StrContains(pattern, '*') ? std::ssize(pattern) : 1;
  return Spend(passes * std::ssize(text) + std::ssize(pattern) + 1) &&
         fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

// Returns nothing if the parameter is not set.
std::optional<Words> Shell::Lookup(const WordPart& part) {
  const bool indirect = part.prefix == '!' && !IsList(part);
  std::string name = part.text;
  if (size_t number = 0; indirect) {
    name = absl::SimpleAtoi(name, &number) ? Element("@", absl::StrCat(name, "-1")).value_or("")
                                           : Scalar(name);
    if (IsOpaque(name)) return Words{name};
    name = Bare(name);
  }
  if (name == "#") return Words{absl::StrCat(state_.variables["@"].values.size())};
  if (IsList(part)) {
    const Variable* variable = Find(name == "*" ? "@" : name);
    if (variable == nullptr) return std::nullopt;
    if (part.prefix != '!') return variable->values;
    Words keys = variable->keys;
    while (keys.size() < variable->values.size()) keys.push_back(absl::StrCat(keys.size()));
    return keys;
  }
  std::optional<std::string> value;
  if (int number = 0; absl::SimpleAtoi(name, &number) && number > 0) {
    value = Element("@", absl::StrCat(number - 1));
  } else {
    value = Element(name, part.index.empty() ? "0" : Text(part.index[0]));
  }
  if (value) return Words{*value};
  for (const std::string_view changing : {"$", "!", "RANDOM", "SECONDS", "HOSTNAME", "PPID"}) {
    if (name != changing) continue;
    return Words{Opaque(absl::StrCat("$", name, ", which only a running shell has"))};
  }
  return std::nullopt;
}

Shell::Expansion Shell::Parameter(const WordPart& part, bool splits) {
  std::optional<Words> found = Lookup(part);
  const std::string& operation = part.operation;
  if (operation == "unsupported") return {{Opaque("a kind of ${...} that Ballast does not read")}};
  if (operation.find_first_of("-=+?") != std::string::npos) {
    return Default(part, std::move(found), splits);
  }
  Words values = found ? *std::move(found) : IsList(part) ? Words{} : Words{Unset(part.text)};
  if (part.prefix == '#') {
    const std::string all = Bare(absl::StrJoin(values, ""));
    Spend(std::ssize(all) + 32 * std::ssize(values));
    if (IsOpaque(all)) return {{FirstMarkAs(all, Unknown::kOpaque)}};
    return {{absl::StrCat(IsList(part) ? values.size() : all.size())}};
  }
  if (operation == ":") return {SubstringOrSubarray(part, std::move(values))};
  if (!operation.empty()) {
    for (std::string& value : values) value = Edit(part, value);
  }
  return {std::move(values)};
}

Shell::Expansion Shell::Default(const WordPart& part, std::optional<Words> values, bool splits) {
  const char sign = part.operation.back();
  const std::string text = values ? absl::StrJoin(*values, " ") : "";
  Spend(std::ssize(text) + (values ? 32 * std::ssize(*values) : 0));
  const std::optional<bool> missing = part.operation[0] == ':' ? IsEmpty(text) : !values;
  if (!missing.has_value()) {
    if (sign != '+') return {*std::move(values)};
    const Unknown cause = outcome_.unknowns.Cause(text);
    return {MergeWords(Fields(part.operands), {}, cause, outcome_.unknowns)};
  }
  if (*missing == (sign == '+')) return {sign == '+' ? Words{} : *std::move(values)};
  if (sign == '?') return {{FirstMarkAs(Unset(part.text), Unknown::kOpaque)}};
  if (sign == '=') {
    Set(part.text, Text(part.operands[0]));
    return {{Scalar(part.text)}};
  }
  if (!splits || part.quoted) return {{Text(part.operands[0])}};
  const Word& word = part.operands[0];
  if (std::ranges::none_of(word, &WordPart::quoted)) return {{Text(word)}};
  // In a default value, even literal spaces separate words.
  Words fields;
  Word piece;
  for (const WordPart& inner : word) {
    if (inner.kind != WordPart::kText || inner.quoted) {
      piece.push_back(inner);
      continue;
    }
    for (const char c : inner.text) {
      if (absl::ascii_isspace(c)) {
        AppendFields(std::exchange(piece, {}), fields);
      } else if (Spend(sizeof(WordPart))) {
        piece.push_back({.text = {c}});
      }
    }
  }
  AppendFields(piece, fields);
  return {.values = std::move(fields), .are_fields = true};
}

Words Shell::SubstringOrSubarray(const WordPart& part, Words values) {
  if (IsAll(part.text)) values.insert(values.begin(), Scalar("0"));
  const std::string text = Bare(absl::StrJoin(values, ""));
  if (!Spend(std::ssize(text) + 32 * std::ssize(values))) return {};
  if (!IsList(part) && (text.empty() || IsOpaque(text))) {
    return {FirstMarkAs(values[0], text.empty() ? Unknown::kUnset : Unknown::kOpaque)};
  }
  const int64_t size = IsList(part) ? std::ssize(values) : std::ssize(text);
  std::vector<int64_t> bounds = {0, size};
  for (size_t i = 0; i < part.operands.size(); ++i) {
    const std::string bound = Arithmetic(Text(part.operands[i]));
    if (!absl::SimpleAtoi(bound, &bounds[i])) return {bound};
    bounds[i] = std::clamp(bounds[i], -size - 1, size);
  }
  const int64_t begin = bounds[0] >= 0 ? bounds[0] : bounds[0] < -size ? size : size + bounds[0];
  const int64_t end = std::clamp(bounds[1] + (bounds[1] < 0 ? size : begin), begin, size);
  if (IsList(part)) return {values.begin() + begin, values.begin() + end};
  return {text.substr(begin, end - begin)};
}

std::string Shell::Edit(const WordPart& part, const std::string& value) {
  const std::string& operation = part.operation;
  const std::string pattern = Pattern(part.operands[0]);
  std::string text = Bare(value);
  if (!Spend(std::ssize(value) + 32) || text.empty()) return value;
  if (IsOpaque(text + pattern)) return FirstMarkAs(text + pattern, Unknown::kOpaque);
  if (operation[0] == '^' || operation[0] == ',') return ChangeCase(operation, text);

  const std::string replacement = part.operands.size() > 1 ? Text(part.operands[1]) : "";
  const bool longest = operation.size() == 2 || operation == "/";
  // The size of the match that starts at `start`, or that ends the text.
  const auto match = [&](size_t start, bool at_end) -> std::optional<size_t> {
    size_t most = text.size() - start;
    if (!absl::StrContains(pattern, '*')) most = std::min(most, pattern.size());
    for (size_t i = 0; i <= most && !over_budget_; ++i) {
      const size_t size = longest ? most - i : i;
      if (Matches(pattern, text.substr(at_end ? text.size() - size : start, size))) return size;
    }
    return std::nullopt;
  };
  if (operation.back() == '#' || operation.back() == '%') {
    const bool at_end = operation.back() == '%';
    const std::optional<size_t> size = match(0, at_end);
    return size ? text.replace(at_end ? text.size() - *size : 0, *size, replacement) : text;
  }
  std::string edited;
  for (size_t at = 0; at < text.size() && !over_budget_;) {
    const size_t size = match(at, /*at_end=*/false).value_or(0);
    edited += size > 0 ? replacement : text.substr(at, 1);
    at += std::max<size_t>(size, 1);
    if (size > 0 && (operation == "/" || !Spend(std::ssize(replacement)))) {
      return edited + text.substr(at);
    }
  }
  return edited;
}

}  // namespace ballast::formats::script
