#include <regex.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

using Span = std::span<const std::string>;

std::string StatusOf(bool holds) { return holds ? "0" : "1"; }

bool IsComparison(std::string_view sign) {
  constexpr std::array kSigns = {"=",   "==",  "!=",  "<",   ">",   "=~",  "-eq", "-ne",
                                 "-lt", "-le", "-gt", "-ge", "-nt", "-ot", "-ef"};
  return std::ranges::count(kSigns, sign) > 0;
}

// Finds the first `sign` that is between two operands and outside parentheses. If there is none, it
// returns the number of words.
size_t FindJoint(Span words, std::string_view sign) {
  int open = 0;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    open += static_cast<int>(words[i] == "(") - static_cast<int>(words[i] == ")");
    if (i > 0 && open == 0 && words[i] == sign && !IsComparison(words[i - 1])) return i;
  }
  return words.size();
}

// Nested repetition, counts and back-references can make regcomp take unbounded time.
bool IsTame(std::string_view expression) {
  const auto is_repeat = [](char c) { return absl::StrContains("*+?", c); };
  return expression.size() <= 200 && std::ranges::count_if(expression, is_repeat) <= 6 &&
         !absl::StrContains(expression, '{') &&
         std::ranges::adjacent_find(expression, [](char a, char b) {
           return a == '\\' && !absl::StrContains(".[]()*+?^$|\\-/", b);
         }) == expression.end();
}

}  // namespace

Shell::Status Shell::Test(Span words, bool extended) {
  const DepthGuard level(*this);
  if (words.empty() || !Spend(std::ssize(words))) return "1";
  if (words.size() == 1) return TestOne("-n", words[0]);
  if (words.size() == 3 && IsComparison(words[1])) {
    return TestTwo(words[0], words[1], words[2], extended);
  }
  for (const bool any : {true, false}) {
    const size_t at = FindJoint(words, any ? (extended ? "||" : "-o") : (extended ? "&&" : "-a"));
    if (at == words.size()) continue;
    Status left = Test(words.first(at), extended);
    if (left == StatusOf(any) || left == "2") return left;
    const Status right = Test(words.subspan(at + 1), extended);
    return IsOpaque(left) && right != StatusOf(any) ? left : right;
  }
  if (words[0] == "!") {
    const Status status = Test(words.subspan(1), extended);
    return IsOpaque(status) || status == "2" ? status : StatusOf(status != "0");
  }
  if (words[0] == "(" && words.back() == ")") {
    return Test(words.subspan(1, words.size() - 2), extended);
  }
  if (words.size() == 2 && words[0].size() == 2 && words[0][0] == '-') {
    return TestOne(words[0], words[1]);
  }
  // bash's status for a malformed test, such as one whose unquoted operand is empty.
  return "2";
}

Shell::Status Shell::TestOne(const std::string& sign, const std::string& operand) {
  if (sign == "-n" || sign == "-z") {
    const std::optional<bool> empty = IsEmpty(operand);
    return empty.has_value() ? StatusOf(*empty == (sign == "-z")) : operand;
  }
  if (IsOpaque(operand)) return operand;
  if (sign == "-v" || operand.empty()) return StatusOf(Find(operand) != nullptr);
  // A file test is unknown, since it would run on the workers. Files that the script sources are
  // the exception: they are read on this machine.
  if ((operand.ends_with(".sh") || operand.ends_with(".env")) && FindFile(operand)) {
    return StatusOf(sign != "-d");
  }
  return Opaque(absl::StrCat("the file ", Quoted(operand)));
}

Shell::Status Shell::TestTwo(const std::string& left, const std::string& sign,
                             const std::string& right, bool extended) {
  if (extended && sign == "==" && right == "*") return "0";
  if (IsOpaque(left + right)) return FirstMarkAs(left + right, Unknown::kOpaque);
  if (sign == "=~") return TestRegex(left, right);
  if (sign == "<" || sign == ">") return StatusOf(sign == "<" ? left < right : left > right);
  if (!sign.starts_with('-')) {
    return StatusOf((extended ? Matches(right, left) : left == right) == (sign != "!="));
  }
  if (sign == "-nt" || sign == "-ot" || sign == "-ef") return Opaque("the file " + Quoted(left));
  std::array<int64_t, 2> numbers{};
  for (const int i : {0, 1}) {
    const std::string& operand = i == 0 ? left : right;
    const std::string text = extended ? Arithmetic(operand) : operand;
    if (!absl::SimpleAtoi(text, &numbers[i])) return IsOpaque(text) ? text : "2";
  }
  const auto [a, b] = numbers;
  if (sign == "-ne") return StatusOf(a != b);
  if (a == b) return StatusOf(sign == "-eq" || sign == "-le" || sign == "-ge");
  return StatusOf(sign.starts_with(a < b ? "-l" : "-g"));
}

Shell::Status Shell::TestRegex(const std::string& text, const std::string& expression) {
  if (!IsTame(expression) || text.size() > 1000 || !Spend(100'000)) {
    return Opaque("the regular expression " + Quoted(expression));
  }
  regex_t compiled;
  if (regcomp(&compiled, expression.c_str(), REG_EXTENDED) != 0) return "2";
  std::vector<regmatch_t> groups(compiled.re_nsub + 1);
  const bool found = regexec(&compiled, text.c_str(), groups.size(), groups.data(), 0) == 0;
  regfree(&compiled);
  Words matches;
  for (size_t i = 0; found && i < groups.size(); ++i) {
    const auto [begin, end] = groups[i];
    matches.push_back(begin < 0 ? "" : text.substr(begin, end - begin));
  }
  SetArray("BASH_REMATCH", matches);
  return StatusOf(found);
}

Shell::Status Shell::TestExtended(const Node& node) {
  Words words;
  std::string_view before;
  for (const Word& word : node.words) {
    if (before == "=~") {
      words.push_back(Pattern(word, ".[]()*+?^$|\\"));
    } else {
      words.push_back(before.ends_with('=') && IsComparison(before) ? Pattern(word)
                                                                    : Bare(Text(word)));
    }
    before = Literal(word);
  }
  return Test(words, /*extended=*/true);
}

}  // namespace ballast::formats::script
