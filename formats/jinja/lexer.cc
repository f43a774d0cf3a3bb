#include "formats/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/jinja/strings.h"

namespace ballast::jinja {

namespace {

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(absl::StripSuffix(source, "\n")), line_(line) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != std::string_view::npos && !OpensTag(rest_.substr(tag)))
        tag = rest_.find('{', tag + 1);
      TakeText(std::min(tag, rest_.size()));
      if (!rest_.empty()) TakeTag();
    }
    Add(Token::Kind::kEnd);
    return std::move(tokens_);
  }

 private:
  static bool OpensTag(std::string_view at) {
    return at.starts_with("{{") || at.starts_with("{%") || at.starts_with("{#");
  }

  std::string_view Take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }

  bool Accept(std::string_view text) {
    return rest_.starts_with(text) && !Take(text.size()).empty();
  }
  void SkipSpace() { Take(rest_.size() - Strip(rest_, Ends::kLeft).size()); }

  void Add(Token::Kind kind, std::string_view text = "", Value literal = {}) {
    tokens_.push_back({kind, std::string(text), std::move(literal), line_});
  }

  // The tag that follows decides how much of the text's white space stays.
  void TakeText(size_t bytes) {
    const bool started_line = starts_line_;
    std::string_view text = Take(bytes);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (sign == "-") {
      text = Strip(text, Ends::kRight);
    } else if (sign != "+" && !rest_.empty() && !rest_.starts_with("{{")) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || started_line) && Strip(text.substr(last_line)).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) Add(Token::Kind::kText, text);
  }

  void TakeTag() {
    const char kind = Take(2).back();
    if (!Accept("-")) Accept("+");
    if (kind == '#') return TakeComment();
    Add(kind == '{' ? Token::Kind::kOpenOutput : Token::Kind::kOpenBlock);
    int brackets = 0;
    for (SkipSpace(); brackets > 0 || !AcceptEnd(kind == '{' ? "}}" : "%}"); SkipSpace()) {
      if (rest_.empty()) throw Error("a tag is not closed");
      const char first = rest_.front();
      if (absl::StrContains("([{", first)) ++brackets;
      if (absl::StrContains(")]}", first)) --brackets;
      TakeToken();
    }
    Add(Token::Kind::kClose);
  }

  void TakeComment() {
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) throw Error("a comment is not closed");
    Take(end > 0 && absl::StrContains("+-", rest_[end - 1]) ? end - 1 : end);
    AcceptEnd("#}");
  }

  bool AcceptEnd(const std::string& end) {
    const bool is_block = end != "}}";
    if (is_block && Accept("+" + end)) return true;
    if (Accept("-" + end)) {
      SkipSpace();
      return true;
    }
    if (!Accept(end)) return false;
    if (is_block) Accept("\n");
    return true;
  }

  size_t Span(size_t from, bool (*belongs)(unsigned char)) const {
    while (from < rest_.size() && (belongs(rest_[from]) || rest_[from] == '_')) ++from;
    return from;
  }

  void TakeToken() {
    const char first = rest_.front();
    if (first == '"' || first == '\'') return TakeString();
    if (absl::ascii_isdigit(first)) return TakeNumber();
    if (const size_t end = Span(0, absl::ascii_isalnum); end > 0)
      return Add(Token::Kind::kName, Take(end));
    for (const char* pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (Accept(pair)) return Add(Token::Kind::kOperator, pair);
    }
    if (!absl::StrContains("+-*/%~()[]{}<>=.:|,", first))
      throw Error(Quoted(rest_.substr(0, FirstCharacter(rest_).bytes)) + " is out of place");
    Add(Token::Kind::kOperator, Take(1));
  }

  void TakeNumber() {
    const size_t whole = Span(0, absl::ascii_isdigit);
    size_t end = whole;
    // In `a.0.1`, each number is an index.
    const bool is_index =
        tokens_.back().kind == Token::Kind::kOperator && tokens_.back().text == ".";
    const auto extend = [&](std::initializer_list<std::string_view> marks) {
      for (const std::string_view mark : marks) {
        const size_t digits = end + mark.size();
        if (!is_index && rest_.substr(end).starts_with(mark) && digits < rest_.size() &&
            absl::ascii_isdigit(rest_[digits])) {
          end = Span(digits, absl::ascii_isdigit);
          return;
        }
      }
    };
    extend({"."});
    extend({"e", "e+", "e-", "E", "E+", "E-"});
    const std::string digits = absl::StrReplaceAll(Take(end), {{"_", ""}});
    int64_t integer = 0;
    double real = 0;
    if (end == whole ? !absl::SimpleAtoi(digits, &integer) : !absl::SimpleAtod(digits, &real))
      throw Error("a number is too large");
    Add(Token::Kind::kLiteral, "", end == whole ? Value::Int(integer) : Value::Float(real));
  }

  void TakeString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) throw Error("a string is not closed");
      if (Accept("\\")) {
        TakeEscape(text);
      } else {
        text += Take(1);
      }
    }
    Add(Token::Kind::kLiteral, "", Value::String(text));
  }

  // These are the escapes of a Python string. An unknown one keeps its backslash.
  void TakeEscape(std::string& text) {
    if (rest_.empty() || Accept("\n")) return;
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(rest_.front());
        simple != std::string_view::npos) {
      Take(1);
      text += "\\'\"\a\b\f\n\r\t\v"[simple];
      return;
    }
    const size_t hex = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    const std::string_view digits = rest_.substr(0, hex > 0 ? hex : 3);
    uint32_t code = 0;
    const size_t read =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, hex > 0 ? 16 : 8).ptr -
        digits.data();
    if (read < hex || code > 0x10FFFF || code >> 11 == 0xD800 >> 11)
      throw Error("a string has an escape that is no character");
    AppendCharacter(Take(read).empty() ? '\\' : static_cast<int32_t>(code), text);
  }

  std::string_view rest_;
  int& line_;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, int& line) {
  return Lexer(source, line).Run();
}

}  // namespace ballast::jinja
