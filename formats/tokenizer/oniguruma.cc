#include "formats/tokenizer/oniguruma.h"

#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "formats/tokenizer/characters.h"

namespace ballast::formats {
namespace {

// Oniguruma's word characters. PCRE2's lack the spacing marks, such as Devanagari's vowel signs.
constexpr std::string_view kWordInClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside a class it takes Latin-1 from a table, which also has the superscripts and fractions.
constexpr std::string_view kLatin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

class Translator {
 public:
  Translator(std::string_view pattern, absl::FunctionRef<bool(const std::string&)> is_script)
      : rest_(pattern), is_script_(is_script) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) ABSL_RETURN_IF_ERROR(in_class_ ? ClassMember() : Element());
    return std::move(out_);
  }

 private:
  static absl::Status Uses(std::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("it uses ", what));
  }

  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  absl::Status Element() {
    const char first = rest_.front();
    if (const size_t length = IntervalLength(); length > 0) return Interval(length);
    if (first == '(') return OpenGroup();
    if (first == ')' && !groups_.empty()) {
      atom_ = groups_.back();
      groups_.pop_back();
    } else if (!absl::StrContains("*+?", first)) {
      atom_ = out_.size();
    }
    if (first == '\\') return Escape();
    out_ += Take(NextCharacter(rest_, 0));
    if (first == '[') {
      in_class_ = true;
      if (rest_.starts_with('^')) out_ += Take(1);
      if (rest_.starts_with(']')) out_ += Take(1);
    }
    return absl::OkStatus();
  }

  absl::Status ClassMember() {
    if (rest_.starts_with("&&")) return Uses("&&");
    if (rest_.starts_with('[')) return Uses("a class within a class");
    if (rest_.starts_with('\\')) return Escape();
    in_class_ = !rest_.starts_with(']');
    out_ += Take(1);
    return absl::OkStatus();
  }

  absl::Status OpenGroup() {
    groups_.push_back(out_.size());
    for (const std::string_view opening :
         {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:", "(?-i:"}) {
      if (!rest_.starts_with(opening)) continue;
      out_ += Take(opening.size());
      return absl::OkStatus();
    }
    // A bare (?i) takes in the alternatives that follow it, so it means the same only at the start.
    const bool is_global_flag = out_.empty() && rest_.starts_with("(?i)");
    if (!is_global_flag && (rest_.starts_with("(?") || rest_.starts_with("(*")))
      return Uses(rest_.substr(0, 3));
    out_ += Take(1);
    return absl::OkStatus();
  }

  // The length of the {n}, {n,}, {,m} or {n,m} that comes next, or 0.
  size_t IntervalLength() const {
    if (!rest_.starts_with('{')) return 0;
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    const bool has_digit = rest_.find_first_not_of(',', 1) < end;
    return end != std::string_view::npos && rest_[end] == '}' && has_digit ? end + 1 : 0;
  }

  // After an interval, + repeats it and does not make it possessive, and after {n}, ? makes it
  // optional and not lazy.
  absl::Status Interval(size_t length) {
    const std::string_view interval = Take(length);
    absl::StrAppend(&out_, interval.starts_with("{,") ? "{0" : "{", interval.substr(1));
    if (rest_.starts_with('+') || (rest_.starts_with('?') && !absl::StrContains(interval, ','))) {
      out_.insert(atom_, "(?:");
      out_ += ')';
    }
    return absl::OkStatus();
  }

  absl::Status Escape() {
    const std::string_view escape = Take(rest_.size() > 1 ? NextCharacter(rest_, 1) : 1);
    const char letter = escape.back();
    if (letter == 'p' || letter == 'P') return Property(escape);
    if (letter == 's' || letter == 'S') {
      // PCRE2's \s would also take U+180E.
      out_ += letter == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
    } else if (letter == 'w' && in_class_) {
      out_ += kWordInClass;
    } else if (letter == 'w' || (letter == 'W' && !in_class_)) {
      absl::StrAppend(&out_, letter == 'w' ? "[" : "[^", kWordInClass, kLatin1Numbers, "]");
    } else if (letter == 'u') {
      absl::StrAppend(&out_, R"(\x{)", Take(4), "}");
    } else if (letter == 'v') {
      out_ += R"(\x0B)";
    } else if (letter == 'x') {
      const bool has_braces = rest_.starts_with('{');
      const std::string_view digits = Take(has_braces ? rest_.find('}') + 1 : 2);
      // Without braces it is one byte of the encoding.
      if (!has_braces && digits > "7f") return Uses(absl::StrCat(escape, digits));
      absl::StrAppend(&out_, escape, digits);
    } else if (absl::ascii_isalnum(letter) && !absl::StrContains("adDefnrtAzZ", letter)) {
      return Uses(escape);
    } else {
      out_ += escape;
    }
    return absl::OkStatus();
  }

  // To PCRE2, a script's bare name also means the characters that it shares with others.
  absl::Status Property(std::string_view escape) {
    const size_t end = rest_.find('}');
    if (!rest_.starts_with('{') || end == std::string_view::npos)
      return Uses(absl::StrCat(escape, " without braces"));
    absl::StrAppend(&out_, escape, Take(rest_.starts_with("{^") ? 2 : 1));
    const std::string name(Take(rest_.find('}')));
    absl::StrAppend(&out_, is_script_(name) ? "sc:" : "", name, Take(1));
    return absl::OkStatus();
  }

  std::string_view rest_;
  absl::FunctionRef<bool(const std::string&)> is_script_;
  std::string out_;
  size_t atom_ = 0;             // Where in `out_` the last thing that can be repeated starts.
  std::vector<size_t> groups_;  // Where each open group starts.
  bool in_class_ = false;
};

}  // namespace

absl::StatusOr<std::string> OnigurumaToPcre2(
    std::string_view pattern, absl::FunctionRef<bool(const std::string&)> is_script) {
  return Translator(pattern, is_script).Run();
}

}  // namespace ballast::formats
