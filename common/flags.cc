#include "common/flags.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/text.h"

namespace ballast {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr size_t kMaxTextBytes = 4096;

std::optional<double> ParseReal(std::string_view word) {
  double value = 0;
  if (!absl::SimpleAtod(absl::StrReplaceAll(word, {{"_", ""}}), &value)) return std::nullopt;
  return value;
}

std::optional<int64_t> ParseWhole(std::string_view word) {
  int64_t whole = 0;
  if (absl::SimpleAtoi(absl::StrReplaceAll(word, {{"_", ""}}), &whole)) return whole;
  // "1e3" is a thousand, but "1.000" could be one or a thousand.
  const bool ambiguous = word.size() > 4 && word.ends_with(".000");
  const std::optional<double> real = ParseReal(word);
  if (!real || ambiguous || *real != std::floor(*real) || std::abs(*real) > 0x1p53) {
    return std::nullopt;
  }
  return static_cast<int64_t>(*real);
}

// Reads "80GiB", "1.5 GB", Kubernetes's "512Mi", or plain bytes.
std::optional<int64_t> ParseSize(std::string_view word) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(word));
  std::string_view text = absl::StripSuffix(lower, "b");
  const bool binary = absl::ConsumeSuffix(&text, "i");
  const size_t power = text.empty() ? 0 : std::string_view("kmgtp").find(text.back()) + 1;
  if (power == 0) return binary ? std::nullopt : ParseWhole(text);
  text.remove_suffix(1);
  const double bytes = ParseReal(text).value_or(NAN) * std::pow(binary ? 1024 : 1000, power);
  return std::abs(bytes) < 0x1p62 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

std::string RealText(double value) { return absl::StrFormat("%.15g", value); }

}  // namespace

std::string NormalizeFlagName(std::string_view text) {
  return absl::StrReplaceAll(absl::StripPrefix(text, "--"), {{"_", "-"}});
}

std::optional<bool> ParseSwitch(std::string_view word) {
  const std::string lower = absl::AsciiStrToLower(word);
  if (lower == "true" || lower == "yes" || lower == "on" || lower == "1") return true;
  if (lower == "false" || lower == "no" || lower == "off" || lower == "0") return false;
  return std::nullopt;
}

std::vector<Flag> FlagsOf(const Descriptor* type) {
  std::vector<Flag> flags;
  for (int i = 0; i < type->field_count(); ++i) {
    if (type->field(i)->options().HasExtension(v1::flag)) flags.emplace_back(type->field(i));
  }
  return flags;
}

std::optional<Flag> FindFlag(const Descriptor* type, std::string_view name) {
  const FieldDescriptor* field = type->FindFieldByName(absl::StrReplaceAll(name, {{"-", "_"}}));
  if (field == nullptr || !field->options().HasExtension(v1::flag)) return std::nullopt;
  return Flag(field);
}

const v1::FlagOptions& Flag::options() const { return field_->options().GetExtension(v1::flag); }

bool Flag::is_switch() const { return field_->cpp_type() == FieldDescriptor::CPPTYPE_BOOL; }

std::string Flag::ValueHint() const {
  if (is_switch()) return "";
  if (options().bytes()) return "SIZE";
  if (!options().choices().empty()) return absl::StrJoin(options().choices(), "|");
  if (field_->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) return "NUMBER";
  if (field_->cpp_type() != FieldDescriptor::CPPTYPE_STRING) return "INT";
  return options().path() ? "PATH" : "TEXT";
}

std::string Flag::DefaultText() const {
  if (!field_->has_default_value() || !options().derived().empty()) return options().derived();
  return Text(*google::protobuf::MessageFactory::generated_factory()->GetPrototype(
      field_->containing_type()));
}

bool Flag::IsPresent(const Message& message) const {
  const auto* reflection = message.GetReflection();
  return is_list() ? reflection->FieldSize(message, field_) > 0
                   : reflection->HasField(message, field_);
}

std::string Flag::Text(const Message& message) const {
  if (is_list()) return absl::StrJoin(Words(message), " ");
  const auto* reflection = message.GetReflection();
  switch (field_->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection->GetBool(message, field_) ? "true" : "false";
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrCat(reflection->GetInt32(message, field_));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrCat(reflection->GetInt64(message, field_));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return RealText(reflection->GetDouble(message, field_));
    default:
      return reflection->GetString(message, field_);
  }
}

std::vector<std::string> Flag::Words(const Message& message) const {
  const auto words = message.GetReflection()->GetRepeatedFieldRef<std::string>(message, field_);
  return {words.begin(), words.end()};
}

absl::Status Flag::Set(const std::vector<std::string>& words, Message& message) const {
  if (words.empty()) {
    if (is_switch()) return SetWord("true", message);
    return absl::InvalidArgumentError(
        absl::StrFormat("--%s has no value. Write --%s %s.", name(), name(), ValueHint()));
  }
  if (!std::ranges::all_of(words, IsUtf8)) {
    return absl::InvalidArgumentError(absl::StrFormat("--%s %s is not UTF-8. Write it in UTF-8.",
                                                      name(), Quoted(absl::StrJoin(words, " "))));
  }
  if (is_list()) {
    Clear(message);
    for (const std::string& word : words)
      message.GetReflection()->AddString(&message, field_, word);
    return absl::OkStatus();
  }
  return SetWord(absl::StrJoin(words, " "), message);
}

absl::Status Flag::SetWord(const std::string& word, Message& message) const {
  const auto* reflection = message.GetReflection();
  const auto expected = [&](std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--%s cannot be %s. Give it %s.", name(), Quoted(word), what));
  };
  switch (field_->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: {
      const std::optional<bool> value = ParseSwitch(word);
      if (!value) return expected("true or false");
      reflection->SetBool(&message, field_, *value);
      break;
    }
    case FieldDescriptor::CPPTYPE_INT32:
    case FieldDescriptor::CPPTYPE_INT64: {
      const bool size = options().bytes();
      const std::optional<int64_t> value = size ? ParseSize(word) : ParseWhole(word);
      if (!value) return expected(size ? "a size, such as 80GiB or 500MB" : "a whole number");
      if (field_->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
        reflection->SetInt64(&message, field_, *value);
      } else if (std::in_range<int32_t>(*value)) {
        reflection->SetInt32(&message, field_, static_cast<int32_t>(*value));
      } else {
        ABSL_RETURN_IF_ERROR(CheckNumber(static_cast<double>(*value), word));
        return expected("a whole number that fits in 32 bits");
      }
      break;
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      const std::optional<double> value = ParseReal(word);
      if (!value) return expected("a number, such as 0.5 or 1e-4");
      reflection->SetDouble(&message, field_, *value);
      break;
    }
    default:
      reflection->SetString(&message, field_, word);
  }
  return absl::OkStatus();
}

void Flag::Copy(const Message& from, Message& to) const {
  const std::unique_ptr<Message> copy(from.New());
  copy->CopyFrom(from);
  to.GetReflection()->SwapFields(&to, copy.get(), {field_});
}

void Flag::Clear(Message& message) const { message.GetReflection()->ClearField(&message, field_); }

void Flag::FillDefault(Message& message) const {
  if (IsPresent(message) || !(is_switch() || field_->has_default_value())) return;
  SetWord(Text(message), message).IgnoreError();  // A default always parses.
}

absl::Status Flag::Check(const Message& message) const {
  if (!IsPresent(message) || is_switch()) return absl::OkStatus();
  const auto* reflection = message.GetReflection();
  if (is_list()) {
    for (const std::string& word : Words(message)) {
      ABSL_RETURN_IF_ERROR(CheckText(word));
    }
    return absl::OkStatus();
  }
  const std::string text = Text(message);
  switch (field_->cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      return CheckText(text);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return CheckNumber(reflection->GetDouble(message, field_), text);
    default:
      return CheckNumber(ParseReal(text).value_or(0), text);
  }
}

absl::Status Flag::CheckNumber(double value, const std::string& text) const {
  const v1::FlagOptions& bounds = options();
  std::vector<std::string> rules;
  bool holds = std::isfinite(value);
  const auto bound = [&](bool declared, const char* words, double limit, bool within) {
    if (!declared) return;
    rules.push_back(absl::StrCat(words, RealText(limit)));
    holds = holds && within;
  };
  bound(bounds.has_min(), "at least ", bounds.min(), value >= bounds.min());
  bound(bounds.has_above(), "above ", bounds.above(), value > bounds.above());
  bound(bounds.has_max(), "at most ", bounds.max(), value <= bounds.max());
  bound(bounds.has_below(), "below ", bounds.below(), value < bounds.below());
  if (holds) return absl::OkStatus();
  if (!std::isfinite(value)) rules.insert(rules.begin(), "finite");
  return absl::InvalidArgumentError(absl::StrFormat("--%s %s is out of range. Make it %s.", name(),
                                                    text, absl::StrJoin(rules, " and ")));
}

absl::Status Flag::CheckText(const std::string& value) const {
  if (value.size() > kMaxTextBytes || !IsUtf8(value) || absl::StrContains(value, '\0')) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--%s cannot be %s. Give it at most %d bytes of UTF-8 text.", name(),
                        Quoted(value), kMaxTextBytes));
  }
  const auto& choices = options().choices();
  if (choices.empty() || std::ranges::find(choices, value) != choices.end()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat("--%s %s is not supported. Choose from: %s.",
                                                    name(), Quoted(value),
                                                    absl::StrJoin(choices, ", ")));
}

}  // namespace ballast
