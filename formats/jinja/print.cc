#include "formats/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "formats/jinja/strings.h"

namespace ballast::jinja {

namespace {

using Kind = Value::Kind;

// Python prints the shortest digits that read back, with an exponent outside [1e-4, 1e16).
std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 48> digits{};
  std::string text(digits.data(),
                   std::to_chars(digits.begin(), digits.end(), value,
                                 plain ? std::chars_format::fixed : std::chars_format::scientific)
                       .ptr);
  return plain && !absl::StrContains(text, '.') ? text + ".0" : text;
}

bool IsPrintable(int32_t code) {
  return code == ' ' || (utf8proc_category(code) != UTF8PROC_CATEGORY_CN &&
                         utf8proc_category(code) < UTF8PROC_CATEGORY_ZS);
}

void AppendStringRepr(std::string_view text, std::string& out) {
  const char quote = absl::StrContains(text, '\'') && !absl::StrContains(text, '"') ? '"' : '\'';
  for (out += quote; !text.empty(); CheckSize(std::ssize(out))) {
    const auto [code, bytes] = FirstCharacter(text);
    if (code == quote || code == '\\') {
      out += {'\\', text.front()};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else if (IsPrintable(code)) {
      out += text.substr(0, bytes);
    } else {
      const int digits = code < 0x100 ? 2 : code < 0x10000 ? 4 : 8;
      absl::StrAppendFormat(&out, "\\%c%0*x", "xuU"[digits / 4], digits, code);
    }
    text.remove_prefix(bytes);
  }
  out += quote;
}

void AppendRepr(const Value& value, std::string& out) {
  const bool is_dict = value.is(Kind::kDict);
  if (value.is_string()) return AppendStringRepr(value.text(), out);
  if (!is_dict && !value.is(Kind::kList)) {
    out += value.is(Kind::kUndefined) ? "Undefined" : ToText(value);
    return;
  }
  const bool is_tuple = value.flavor() == Value::Flavor::kTuple;
  const std::string_view brackets = is_dict ? "{}" : is_tuple ? "()" : "[]";
  out += brackets.front();
  for (size_t i = 0; i < value.items().size(); ++i) {
    if (i > 0) out += ", ";
    if (is_dict) {
      AppendRepr(value.keys()[i], out);
      out += ": ";
    }
    AppendRepr(value.items()[i], out);
  }
  if (is_tuple && value.items().size() == 1) out += ',';
  out += brackets.back();
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  std::string Write(const Value& value) && {
    Append(value, 0);
    return std::move(out_);
  }

 private:
  void Append(const Value& value, int depth) {
    if (value.is_string()) return AppendString(value.text());
    if (value.is(Kind::kDict) || value.is(Kind::kList)) return AppendItems(value, depth);
    if (value.is(Kind::kNone) || value.is(Kind::kBool)) {
      out_ += value.is(Kind::kNone) ? "null" : value ? "true" : "false";
    } else if (value.is_number()) {
      out_ += absl::StrReplaceAll(ToText(value), {{"nan", "NaN"}, {"inf", "Infinity"}});
    } else {
      throw Error(absl::StrCat(value.Described(), " cannot be written as JSON"));
    }
  }

  void AppendString(std::string_view text) {
    constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
    const auto escape = [this](int32_t unit) { absl::StrAppendFormat(&out_, "\\u%04x", unit); };
    for (out_ += '"'; !text.empty(); CheckSize(std::ssize(out_))) {
      const auto [code, bytes] = FirstCharacter(text);
      if (const size_t known = kEscaped.find(text.front()); known != std::string_view::npos) {
        out_ += {'\\', "\"\\bfnrt"[known]};
      } else if (code >= ' ' && (code < 0x7F || !style_.ensure_ascii)) {
        out_ += text.substr(0, bytes);
      } else if (code < 0x10000) {
        escape(code);
      } else {
        escape(0xD800 + ((code - 0x10000) >> 10));
        escape(0xDC00 + (code & 0x3FF));
      }
      text.remove_prefix(bytes);
    }
    out_ += '"';
  }

  void AppendItems(const Value& value, int depth) {
    const bool is_dict = value.is(Kind::kDict);
    std::vector<std::pair<std::string, const Value*>> entries;
    for (size_t i = 0; i < value.items().size(); ++i) {
      const Value key = is_dict ? value.keys()[i] : Value::None();
      entries.emplace_back(key.is_string() ? key.text() : ToJson(key), &value.items()[i]);
    }
    if (is_dict && style_.sort_keys) std::ranges::sort(entries);
    out_ += is_dict ? '{' : '[';
    for (bool is_first = true; const auto& [key, item] : entries) {
      if (!std::exchange(is_first, false)) out_ += style_.item_separator;
      StartLine(depth + 1);
      if (is_dict) {
        AppendString(key);
        out_ += style_.key_separator;
      }
      Append(*item, depth + 1);
      CheckSize(std::ssize(out_));
    }
    if (!entries.empty()) StartLine(depth);
    out_ += is_dict ? '}' : ']';
  }

  void StartLine(int depth) {
    if (!style_.indent) return;
    CheckSize(std::ssize(out_) + depth * std::ssize(*style_.indent));
    out_ += '\n';
    for (int i = 0; i < depth && !style_.indent->empty(); ++i) out_ += *style_.indent;
  }

  const JsonStyle& style_;
  std::string out_;
};

}  // namespace

std::string ToText(const Value& value) {
  if (value.is_string()) return value.text();
  if (value.is_absent()) return value.is(Kind::kNone) ? "None" : "";
  if (value.is(Kind::kBool)) return value ? "True" : "False";
  if (value.is(Kind::kInt)) return absl::StrCat(value.integer());
  if (value.is(Kind::kFloat)) return FloatText(value.number());
  // Python would print an address, which no two runs share.
  if (!value.is(Kind::kList) && !value.is(Kind::kDict))
    throw Error(absl::StrCat(value.Described(), " is printed"));
  std::string out;
  AppendRepr(value, out);
  return out;
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  return JsonWriter(style).Write(value);
}

}  // namespace ballast::jinja
