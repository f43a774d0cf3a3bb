
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/jinja/builtins.h"
#include "formats/jinja/operators.h"
#include "formats/jinja/print.h"
#include "formats/jinja/strings.h"

namespace ballast::jinja {

namespace {

using Filter = Value (*)(const Value& input, const Arguments& in);

// The arguments from that position on, for the filter or test that another filter applies.
Arguments ArgumentsFrom(size_t first, const Arguments& in) {
  return {in.budget,
          {in.positional.begin() + std::min(first, in.positional.size()), in.positional.end()},
          in.named};
}

// Follows a path such as "function.name". An absent path gives the item itself.
Value AtPath(Value item, const Value& path, Budget& budget) {
  if (path.is_absent()) return item;
  if (!path.is_string()) return GetItem(item, path);
  for (const std::string_view part : absl::StrSplit(path.text(), '.')) {
    budget.Spend(1 + path.steps() + (item.is_string() ? item.steps() : 0));
    int64_t index = 0;
    item = GetItem(item, absl::SimpleAtoi(part, &index) ? Value::Int(index) : Value::String(part));
  }
  return item;
}

Value SortKey(const Value& item, const Value& case_sensitive, Budget& budget) {
  budget.Spend(item.steps());
  return item.is_string() && !case_sensitive ? Value::String(WithCase(item.text(), Case::kLower))
                                             : item;
}

Value Sorted(const Value& list, const Value& path, const Value& case_sensitive,
             const Value& reverse, Budget& budget) {
  Value::Entries keyed;
  for (const Value& item : list.items())
    keyed.emplace_back(SortKey(AtPath(item, path, budget), case_sensitive, budget), item);
  std::ranges::stable_sort(keyed, [&](const auto& one, const auto& other) {
    return Compare(reverse ? ">" : "<", one.first, other.first, budget);
  });
  Value::Items items;
  for (auto& [key, item] : keyed) items.push_back(std::move(item));
  return Value::List(std::move(items));
}

Value Unique(const Value& input, const Arguments& in) {
  const Value all = Iterate(input);
  Value::Items keys;
  Value::Items kept;
  for (const Value& item : all.items()) {
    const Value key = SortKey(AtPath(item, in.Get(1, "attribute"), in.budget),
                              in.Get(0, "case_sensitive"), in.budget);
    if (std::ranges::any_of(keys,
                            [&](const Value& seen) { return Compare("==", seen, key, in.budget); }))
      continue;
    keys.push_back(key);
    kept.push_back(item);
  }
  return Value::List(std::move(kept), Value::Flavor::kGenerator);
}

Value Map(const Value& input, const Arguments& in) {
  const Value all = input ? Iterate(input) : Value();
  const Arguments rest = ArgumentsFrom(1, in);
  // `map("map", "map", ...)` would recurse once for each argument.
  if (std::ssize(rest.positional) > kMaxDepth) throw Error("it is nested too deeply");
  Value::Items results;
  for (const Value& item : all.items()) {
    results.push_back(in.positional.empty() ? AtPath(item, in.Get(0, "attribute"), in.budget)
                                            : ApplyFilter(in.Get(0).text(), item, rest));
    if (in.positional.empty() && results.back().is(Value::Kind::kUndefined))
      results.back() = in.Get(1, "default");
  }
  return Value::List(std::move(results), Value::Flavor::kGenerator);
}

template <bool kKeeps, bool kByAttribute>
Value Select(const Value& input, const Arguments& in) {
  const Value all = input ? Iterate(input) : Value();
  const Value test = in.Get(kByAttribute ? 1 : 0);
  const Arguments rest = ArgumentsFrom(kByAttribute ? 2 : 1, in);
  Value::Items kept;
  for (const Value& item : all.items()) {
    const Value tested = kByAttribute ? AtPath(item, in.Get(0), in.budget) : item;
    if ((test ? ApplyTest(test.text(), tested, rest) : static_cast<bool>(tested)) == kKeeps)
      kept.push_back(item);
  }
  return Value::List(std::move(kept), Value::Flavor::kGenerator);
}

Value JsonFilter(const Value& input, const Arguments& in) {
  JsonStyle style{.ensure_ascii = static_cast<bool>(in.Get(0, "ensure_ascii")),
                  .sort_keys = static_cast<bool>(in.Get(3, "sort_keys"))};
  if (const Value indent = in.Get(1, "indent"); !indent.is_absent()) {
    style.indent =
        (indent.is_string() ? indent : ApplyBinary("*", Value::String(" "), indent)).text();
    style.item_separator = ",";
    in.budget.Spend(std::ssize(*style.indent) / kBytesPerStep);
  }
  if (const Value separators = in.Get(2, "separators")) {
    style.item_separator = GetItem(separators, Value::Int(0)).text();
    style.key_separator = GetItem(separators, Value::Int(1)).text();
  }
  in.budget.Spend(input.bytes() / kBytesPerStep);
  return Value::String(ToJson(input, style));
}

Value Indent(const Value& input, const Arguments& in) {
  const Value width = in.Get(0, "width", Value::Int(4));
  const Value margin = width.is_string() ? width : ApplyBinary("*", Value::String(" "), width);
  // These are the line ends of Python's `splitlines`.
  std::vector<std::pair<std::string_view, std::string_view>> line_ends;
  for (const char* end :
       {"\r\n", "\r", "\v", "\f", "\x1c", "\x1d", "\x1e", "\u0085", "\u2028", "\u2029"})
    line_ends.emplace_back(end, "\n");
  std::string lines = absl::StrReplaceAll(input.text() + "\n", line_ends);
  lines.pop_back();
  const bool indents_blanks = static_cast<bool>(in.Get(2, "blank"));
  std::string text = in.Get(1, "first") ? margin.text() : "";
  for (bool is_first = true; const std::string_view line : absl::StrSplit(lines, '\n')) {
    if (!std::exchange(is_first, false))
      absl::StrAppend(&text, "\n",
                      line.empty() && !indents_blanks ? std::string_view() : margin.text());
    CheckSize(std::ssize(text += line));
  }
  return Value::String(text);
}

template <bool kWhole>
Value ToNumber(const Value& input, const Arguments& in) {
  if (input.is(Value::Kind::kUndefined)) return Value::Float(input.number());
  if (kWhole && input.is_integer()) return Value::Int(input.integer());
  double number = input.is_number() ? input.number() : 0;
  if (!input.is_number() && !(input.is_string() && absl::SimpleAtod(input.text(), &number)))
    return in.Get(0, "default", kWhole ? Value::Int(0) : Value::Float(0));
  if (!kWhole) return Value::Float(number);
  if (!(std::abs(number) < 0x1p53)) throw Error("a number is too large for an integer");
  return Value::Int(static_cast<int64_t>(number));
}

template <Case kCase>
Value CaseFilter(const Value& input, const Arguments& /*in*/) {
  return Value::String(WithCase(ToText(input), kCase));
}

Value Default(const Value& input, const Arguments& in) {
  const bool missing = in.Get(1, "boolean") ? !input : input.is(Value::Kind::kUndefined);
  return missing ? in.Get(0, "default_value", Value::String("")) : input;
}

Value Count(const Value& input, const Arguments& /*in*/) { return Value::Int(Length(input)); }

Value Trim(const Value& input, const Arguments& in) {
  const Value characters = in.Get(0, "chars");
  const std::string text = ToText(input);
  return Value::String(characters.is_absent() ? Strip(text)
                                              : Strip(text, Ends::kBoth, characters.text()));
}

Value ReplaceFilter(const Value& input, const Arguments& in) {
  const Value count = in.Get(2, "count");
  return Value::String(Replace(ToText(input), ToText(in.Get(0, "old")), ToText(in.Get(1, "new")),
                               count.is_absent() ? -1 : count.integer()));
}

Value JoinFilter(const Value& input, const Arguments& in) {
  Value::Items items = Iterate(input).items();
  for (Value& item : items) item = AtPath(item, in.Get(1, "attribute"), in.budget);
  return Value::String(Join(items, ToText(in.Get(0, "d"))));
}

Value Sort(const Value& input, const Arguments& in) {
  return Sorted(Iterate(input), in.Get(2, "attribute"), in.Get(1, "case_sensitive"),
                in.Get(0, "reverse"), in.budget);
}

Value DictSort(const Value& input, const Arguments& in) {
  return Sorted(PairsOf(input), Value::Int(in.Get(1, "by") == Value::String("value") ? 1 : 0),
                in.Get(0, "case_sensitive"), in.Get(2, "reverse"), in.budget);
}

template <Value::Flavor kFlavor>
Value AsString(const Value& input, const Arguments& /*in*/) {
  return input.flavor() == Value::Flavor::kMarkup ? input : Value::String(ToText(input), kFlavor);
}

template <int kIndex>
Value Pick(const Value& input, const Arguments& /*in*/) {
  return GetItem(input.is_string() ? input : Iterate(input), Value::Int(kIndex));
}

Value Reverse(const Value& input, const Arguments& /*in*/) {
  return Slice(input.is_string() ? input : Iterate(input), {}, {}, Value::Int(-1));
}

}  // namespace

Value ApplyFilter(std::string_view name, const Value& input, const Arguments& arguments) {
  static const std::map<std::string_view, Filter> filters = {
      {"capitalize", CaseFilter<Case::kCapitalized>},
      {"count", Count},
      {"d", Default},
      {"default", Default},
      {"dictsort", DictSort},
      {"first", Pick<0>},
      {"float", ToNumber<false>},
      {"indent", Indent},
      {"int", ToNumber<true>},
      {"items", [](const Value& dict, const Arguments&) { return PairsOf(dict); }},
      {"join", JoinFilter},
      {"last", Pick<-1>},
      {"length", Count},
      {"list",
       [](const Value& all, const Arguments&) { return Value::List(Iterate(all).items()); }},
      {"lower", CaseFilter<Case::kLower>},
      {"map", Map},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace", ReplaceFilter},
      {"reverse", Reverse},
      {"safe", AsString<Value::Flavor::kMarkup>},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"string", AsString<Value::Flavor::kPlain>},
      {"tojson", JsonFilter},
      {"trim", Trim},
      {"unique", Unique},
      {"upper", CaseFilter<Case::kUpper>}};
  const auto found = filters.find(name);
  if (found == filters.end())
    throw Error(absl::StrCat("the filter ", Quoted(name), " is not supported"));
  // A filter may print its operands, or take a string apart, and keep little of that.
  const bool is_cheap = found->second == Count || found->second == Default;
  int64_t steps = is_cheap            ? (input.is_string() ? input.steps() : 0)
                  : input.is_string() ? std::ssize(input.text()) / 4
                                      : input.bytes() / kBytesPerStep;
  for (const Value& argument : arguments.positional) steps += argument.bytes() / kBytesPerStep;
  for (const auto& [label, argument] : arguments.named) steps += argument.bytes() / kBytesPerStep;
  arguments.budget.Spend(1 + steps);
  Value result = found->second(input, arguments);
  if (!is_cheap) arguments.budget.Spend(result.steps());
  return result;
}

}  // namespace ballast::jinja
