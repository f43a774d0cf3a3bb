#include "formats/jinja/value.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::jinja {

namespace {

// Keys that Python takes for equal, such as 1, 1.0 and true, get the same text.
std::string IndexKey(const Value& key) {
  if (key.is_string()) return absl::StrCat("s", key.text());
  if (key.is_number()) return absl::StrFormat("n%a", key.number());
  if (key.is_absent()) return absl::StrCat("k", static_cast<int>(key.kind()));
  throw Error(absl::StrCat(key.Described(), " cannot be a dictionary's key"));
}

}  // namespace

Value::Value(Kind kind, Content content) : kind_(kind) {
  content.bytes += std::ssize(content.text);
  for (const Items* values : {&content.items, &content.keys}) {
    for (const Value& value : *values) {
      content.bytes += value.bytes();
      content.depth = std::max(content.depth, value.content().depth + 1);
    }
  }
  CheckSize(content.bytes);
  if (content.depth > kMaxDepth) throw Error("a value is nested too deeply");
  content_ = std::make_shared<const Content>(std::move(content));
}

const Value::Content& Value::content() const {
  static const Content* const empty = new Content;
  return content_ != nullptr ? *content_ : *empty;
}

Value Value::Undefined(std::string_view name) {
  return {Kind::kUndefined, Content{.text = Shortened(name, 60)}};
}

Value Value::String(std::string_view text, Flavor flavor) {
  return {Kind::kString, Content{.flavor = flavor, .text = std::string(text)}};
}

Value Value::List(Items items, Flavor flavor) {
  return {Kind::kList, Content{.flavor = flavor, .items = std::move(items)}};
}

Value Value::Dict(Entries entries) {
  Content content;
  for (auto& [key, value] : entries) {
    const auto [place, is_new] = content.index.emplace(IndexKey(key), content.keys.size());
    if (is_new) {
      content.keys.push_back(std::move(key));
      content.items.emplace_back();
    }
    content.items[place->second] = std::move(value);
  }
  return {Kind::kDict, std::move(content)};
}

Value Value::Namespace(Variables* variables) {
  return {Kind::kNamespace, Content{.variables = variables}};
}

Value Value::Function(Callable call, const Value& bound) {
  return {Kind::kFunction,
          Content{.depth = bound.content().depth + 1, .callable = std::move(call)}};
}

Value Value::Loop(const Value& list, int64_t index) {
  Value loop(Kind::kLoop, index);
  loop.content_ = list.content_;
  return loop;
}

Value::operator bool() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is(Kind::kList) || is(Kind::kDict)) return !items().empty() || flavor() == Flavor::kGenerator;
  return !is_absent();
}

int64_t Value::integer() const {
  if (!is_integer()) throw Error(absl::StrCat(Described(), " is used as an integer"));
  return number_;
}

double Value::number() const {
  if (!is_number()) throw Error(absl::StrCat(Described(), " is used as a number"));
  return is(Kind::kFloat) ? std::bit_cast<double>(number_) : static_cast<double>(number_);
}

const std::string& Value::text() const {
  if (!is_string()) throw Error(absl::StrCat(Described(), " is used as a string"));
  return content().text;
}

Value Value::Find(const Value& key) const {
  if (!is(Kind::kDict) || !(key.is_string() || key.is_number() || key.is_absent())) return {};
  const auto found = content().index.find(IndexKey(key));
  return found != content().index.end() ? items()[found->second] : Value();
}

bool Value::operator==(const Value& other) const {
  if (is_integer() && other.is_integer()) return number_ == other.number_;
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind_ != other.kind_) return false;
  if (is_string()) return text() == other.text();
  if (is(Kind::kList)) return flavor() == other.flavor() && items() == other.items();
  if (!is(Kind::kDict)) return is_absent() || IsSameObject(other);
  return keys().size() == other.keys().size() &&
         std::ranges::equal(keys(), items(), [&other](const Value& key, const Value& value) {
           return other.Find(key) == value;
         });
}

std::string Value::Described() const {
  constexpr std::array kNames = {"an undefined value", "none",       "a boolean", "an integer",
                                 "a number",           "a string",   "a list",    "a dictionary",
                                 "a namespace",        "a function", "a loop"};
  if (is(Kind::kUndefined) && !content().text.empty())
    return absl::StrCat(Quoted(content().text), ", which is undefined,");
  return kNames[static_cast<size_t>(kind_)];
}

Value Arguments::Get(size_t position, std::string_view name, const Value& otherwise) const {
  if (position < positional.size()) return positional[position];
  const auto found = std::ranges::find(named, name, &std::pair<std::string, Value>::first);
  return found != named.end() ? found->second : otherwise;
}

}  // namespace ballast::jinja
