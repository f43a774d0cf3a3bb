#include "formats/megatron/saved_args.h"

#include <array>
#include <charconv>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/flags.h"
#include "common/text.h"

namespace ballast::megatron {
namespace {

std::optional<std::string> WordOf(const Value& value) {
  using enum Value::Kind;
  constexpr size_t kMaxWordBytes = 4096;
  if (value.kind == kBool) return value.integer != 0 ? "true" : "false";
  if (value.kind == kInteger) return absl::StrCat(value.integer);
  if (value.kind == kReal) {
    std::array<char, 32> digits{};
    return std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), value.real).ptr);
  }
  if (value.kind == kText && value.text.size() <= kMaxWordBytes && IsUtf8(value.text))
    return std::string(value.text);
  return std::nullopt;
}

}  // namespace

SavedArgs::SavedArgs(const Value& args) {
  constexpr size_t kMaxNameBytes = 256;
  const Value& entries = args.kind == Value::Kind::kDict ? args : args.Attributes();
  for (const auto& [name, value] : entries.Entries()) {
    if (name->text.size() <= kMaxNameBytes) values_[name->text] = value;
  }
}

const Value& SavedArgs::operator[](std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return Value::None();
  // Protocol 2 saves a set as a call.
  const Value& value = *found->second;
  return value.kind == Value::Kind::kObject && value.text == "set" ? value.Argument(0) : value;
}

bool SavedArgs::IsOn(std::string_view name) const {
  const Value& value = (*this)[name];
  return value.integer != 0 || value.real != 0 || !value.text.empty() || !value.items.empty();
}

int64_t SavedArgs::Count(std::string_view name, int64_t otherwise) const {
  return (*this)[name].Count().value_or(otherwise);
}

double SavedArgs::Number(std::string_view name, double otherwise) const {
  return (*this)[name].Number().value_or(otherwise);
}

std::optional<std::vector<std::string>> SavedArgs::Words(std::string_view name) const {
  constexpr size_t kMaxValueBytes = 1 << 20;
  const Value& value = (*this)[name];
  std::vector<std::string> words;
  if (value.is_none()) return words;
  size_t bytes = 0;
  for (const Value* item : value.kind == Value::Kind::kList ? value.items : std::vector{&value}) {
    std::optional<std::string> word = WordOf(*item);
    if (!word) return std::nullopt;
    bytes += word->size() + 1;
    if (bytes > kMaxValueBytes) return std::nullopt;
    words.push_back(*std::move(word));
  }
  return words;
}

std::string SavedArgs::Text(std::string_view name) const {
  return absl::StrJoin(Words(name).value_or(std::vector<std::string>()), " ");
}

std::string SavedArgs::Shown(std::string_view name) const {
  const std::string text = Text(name);
  std::string flag = absl::StrCat("--", NormalizeFlagName(name));
  if (text.empty() || text == "true") return flag;
  return absl::StrCat(flag, " ", Printable(Shortened(text, 60)));
}

}  // namespace ballast::megatron
