#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "formats/script/parser.h"

namespace ballast::formats::script {
namespace {

constexpr int kMaxSyntaxDepth = 64;

void AppendText(std::string_view text, bool quoted, Word& word) {
  if (word.empty() || word.back().kind != WordPart::kText || word.back().quoted != quoted) {
    word.push_back({.quoted = quoted});
  }
  word.back().text += text;
}

size_t ParameterLength(std::string_view text, bool in_braces) {
  if (text.empty()) return 0;
  if (in_braces && absl::ascii_isdigit(text[0])) {
    return std::min(text.find_first_not_of("0123456789"), text.size());
  }
  return absl::StrContains("0123456789@*#?$!-", text[0]) ? 1 : NameLength(text);
}

}  // namespace

size_t NameLength(std::string_view text) {
  if (text.empty() || absl::ascii_isdigit(text[0])) return 0;
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return std::ranges::find_if_not(text, in_name) - text.begin();
}

std::string_view Literal(const Word& word) {
  if (word.size() != 1 || word[0].kind != WordPart::kText || word[0].quoted) return {};
  return word[0].text;
}

std::string_view Parser::Advance(size_t count) {
  const std::string_view passed = text_.substr(at_, count);
  at_ += passed.size();
  line_ += std::ranges::count(passed, '\n');
  return passed;
}

bool Parser::Take(std::string_view token) {
  if (!Rest().starts_with(token)) return false;
  Advance(token.size());
  return true;
}

void Parser::Fail(int line, std::string_view message) {
  at_ = text_.size();
  if (!error_.empty() || message.empty()) return;
  error_ = message;
  error_line_ = line;
}

void Parser::Close(std::string_view token, std::string_view opener, int line) {
  if (absl::ascii_isalpha(token[0]) ? TakeKeyword(token) : Take(token)) return;
  Fail(line, absl::StrFormat("The `%s` here has no `%s`. Add it.", opener, token));
}

bool Parser::Descend() {
  if (++depth_ <= kMaxSyntaxDepth) return true;
  Fail(line_, absl::StrFormat("This is nested more than %d deep. Simplify it.", kMaxSyntaxDepth));
  return false;
}

// Megatron's examples say DATA=<Specify path>, which bash would take for two redirections.
size_t Parser::PlaceholderLength() const {
  if (Peek() != '<' || !absl::ascii_isalpha(Peek(1))) return 0;
  const size_t end = Rest().find_first_of("<>\n|;&$", 1);
  if (end == std::string_view::npos || Peek(end) != '>') return 0;
  const std::string_view after = Rest().substr(end + 1);
  const bool is_value = at_ > 0 && text_[at_ - 1] == '=';
  const bool is_phrase =
      absl::StrContains(Rest().substr(0, end), ' ') && absl::ascii_isalpha(Peek(end - 1));
  return is_value || is_phrase || after.starts_with('\n') || after.starts_with(" \\") ? end + 1 : 0;
}

// (( also starts two subshells, but those do not close with )).
bool Parser::AtArithmetic() const {
  if (!Rest().starts_with("((")) return false;
  int open = 0;
  for (size_t i = 1; at_ + i < text_.size(); ++i) {
    if (Peek(i) == '(') ++open;
    if (Peek(i) == ')' && --open == 0) return Peek(i + 1) == ')';
  }
  return true;
}

Word Parser::ReadWord() {
  Word word;
  if (Rest().starts_with("~/")) {
    Advance(1);
    word.push_back({.kind = WordPart::kParameter, .quoted = true, .line = line_, .text = "HOME"});
  }
  while (true) {
    ReadUntil(" \t\n;&|()<>", /*quoted=*/false, word);
    if (const size_t length = PlaceholderLength(); length > 0) {
      AppendText(Advance(length), /*quoted=*/true, word);
    } else if (const int line = line_; Take("<(") || Take(">(")) {
      ReadList();
      Close(")", "(", line);
      AppendText("/dev/fd/63", /*quoted=*/true, word);
    } else {
      return word;
    }
  }
}

void Parser::ReadUntil(std::string_view stops, bool quoted, Word& word) {
  // In a here-document, which has no stops, quotes are ordinary characters.
  const bool has_quotes = !stops.empty();
  Descend();
  while (!AtEnd() && !absl::StrContains(stops, Peek())) {
    const char c = Peek();
    if (Take("\\\n")) continue;
    if (c == '\\' && (!quoted || absl::StrContains("$`\\", Peek(1)) ||
                      absl::StrContains(stops, Peek(1)) || (has_quotes && Peek(1) == '"'))) {
      Advance(1);
      if (!AtEnd()) AppendText(Advance(1), /*quoted=*/true, word);
    } else if ((c == '"' && has_quotes) || (c == '\'' && !quoted)) {
      ReadQuoted(c == '"', word);
    } else if (c == '$') {
      ReadDollar(quoted, word);
    } else if (c == '`') {
      ReadBackquotes(quoted, word);
    } else {
      AppendText(Advance(1), quoted, word);
    }
  }
  --depth_;
}

void Parser::ReadQuoted(bool doubly, Word& word) {
  const int line = line_;
  const std::string_view quote = Advance(1);
  if (doubly && Peek() != '"') {
    ReadUntil(quote, /*quoted=*/true, word);
  } else {
    AppendText(Advance(Rest().find(quote)), /*quoted=*/true, word);
  }
  if (!Take(quote)) Fail(line, "The quote that opens here is never closed. Close it.");
}

void Parser::ReadDollar(bool quoted, Word& word) {
  Advance(1);
  WordPart part{.kind = WordPart::kParameter, .quoted = quoted, .line = line_};
  const size_t start = at_;
  if (AtArithmetic() || Peek() == '[') {
    const bool brackets = Peek() == '[';
    Advance(brackets ? 1 : 2);
    part.kind = WordPart::kArithmetic;
    part.operands.push_back(ReadExpression(brackets ? ']' : ')'));
    Close(brackets ? "]" : "))", brackets ? "$[" : "$((", part.line);
  } else if (Take("(")) {
    part.kind = WordPart::kCommand;
    part.body = std::make_shared<Node>(ReadList());
    Close(")", "$(", part.line);
    part.text = absl::StrCat("$", text_.substr(start, std::min<size_t>(at_ - start, 200)));
  } else if (Take("{")) {
    ReadBraces(part);
  } else if (!quoted && Take("'")) {
    size_t end = 0;
    while (at_ + end < text_.size() && Peek(end) != '\'') end += Peek(end) == '\\' ? 2 : 1;
    const std::string text = absl::StrReplaceAll(
        Advance(end), {{"\\n", "\n"}, {"\\t", "\t"}, {"\\\\", "\\"}, {"\\'", "'"}, {"\\\"", "\""}});
    part = {.quoted = true, .text = text};
    Close("'", "$'", line_);
  } else {
    part.text = Advance(ParameterLength(Rest(), /*in_braces=*/false));
    if (part.text.empty()) {
      if (quoted || Peek() != '"') AppendText("$", quoted, word);
      return;
    }
  }
  word.push_back(std::move(part));
}

void Parser::ReadBraces(WordPart& part) {
  if ((Peek() == '#' || Peek() == '!') && Peek(1) != '}') part.prefix = Advance(1)[0];
  part.text = Advance(ParameterLength(Rest(), /*in_braces=*/true));
  if (Take("[")) {
    part.index.push_back(ReadExpression(']'));
    Close("]", "[", part.line);
  }
  for (const std::string_view operation :
       {":-", ":=", ":+", ":?", "-", "=",  "+", "?",  "##", "#", "%%",
        "%",  "//", "/#", "/%", "/", "^^", "^", ",,", ",",  ":"}) {
    if (!Take(operation)) continue;
    part.operation = operation;
    break;
  }
  if (part.operation.empty() && Peek() != '}') part.operation = "unsupported";
  // Quotes around ${...} apply to a default value inside it, but not to a pattern.
  const bool quoted = part.quoted && part.operation.find_first_of("-=+?") != std::string::npos;
  const bool replaces = part.operation.starts_with('/');
  ReadUntil(replaces                ? "/}"
            : part.operation == ":" ? ":}"
                                    : "}",
            quoted, part.operands.emplace_back());
  if (Take("/") || Take(":")) ReadUntil("}", quoted, part.operands.emplace_back());
  Close("}", "${", part.line);
}

void Parser::ReadBackquotes(bool quoted, Word& word) {
  const int line = line_;
  Advance(1);
  std::string source;
  while (!AtEnd() && Peek() != '`') {
    if (Peek() == '\\' && absl::StrContains("$`\\", Peek(1))) Advance(1);
    source += Advance(1);
  }
  Close("`", "`", line);
  Syntax inner = Parser(source, line, depth_).ReadScript();
  if (!inner.error.empty()) Fail(inner.error_line, inner.error);
  word.push_back({.kind = WordPart::kCommand,
                  .quoted = quoted,
                  .line = line,
                  .text = absl::StrCat("`", source, "`"),
                  .body = std::make_shared<Node>(std::move(inner.commands))});
}

// Reads up to a `stop` that is outside all parentheses and brackets.
Word Parser::ReadExpression(char stop) {
  Word word;
  for (int open = 0;;) {
    ReadUntil("()[];", /*quoted=*/false, word);
    if (AtEnd() || (open == 0 && Peek() == stop)) return word;
    if (Peek() != ';') open += Peek() == '(' || Peek() == '[' ? 1 : -1;
    AppendText(Advance(1), /*quoted=*/false, word);
  }
}

void Parser::ReadHereDocuments() {
  for (const HereDocument& document : std::exchange(here_documents_, {})) {
    const int first_line = line_;
    std::string body;
    while (!AtEnd()) {
      std::string_view line = Advance(Rest().find('\n'));
      Take("\n");
      while (document.strips_tabs && line.starts_with('\t')) line.remove_prefix(1);
      if (line == document.end) break;
      absl::StrAppend(&body, line, "\n");
    }
    if (document.expands) {
      Parser(body, first_line, depth_).ReadUntil("", /*quoted=*/true, *document.body);
    } else {
      AppendText(body, /*quoted=*/true, *document.body);
    }
  }
}

}  // namespace ballast::formats::script
