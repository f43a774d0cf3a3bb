#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/script/shell.h"

namespace ballast::formats::script {
namespace {

constexpr int kMaxRange = 10'000;

// Gathers pieces of text into words.
class FieldWriter {
 public:
  FieldWriter(Words& fields, std::string separators)
      : fields_(fields), separators_(std::move(separators)) {}

  void Keep(std::string_view text, bool quoted) {
    field_ += text;
    quoted_ |= quoted;
  }

  void Split(std::string_view text) {
    bool in_mark = false;
    for (const char c : text) {
      in_mark = c == '\0' || (in_mark && field_.back() != '\1');
      if (in_mark || !absl::StrContains(separators_, c)) {
        field_ += c;
      } else if (absl::ascii_isspace(c)) {
        after_space_ |= !field_.empty();
        End();
      } else {
        // Two commas have an empty word between them; two spaces do not.
        quoted_ |= !std::exchange(after_space_, false);
        End();
      }
    }
  }

  void End() {
    if (quoted_ || !Bare(field_).empty()) {
      fields_.push_back(field_);
    } else if (!fields_.empty() && !HasMark(fields_.back(), Unknown::kGap)) {
      fields_.back() += FirstMarkAs(field_, Unknown::kGap);
    }
    field_.clear();
    quoted_ = false;
  }

 private:
  Words& fields_;
  std::string separators_;
  std::string field_;
  bool quoted_ = false;
  bool after_space_ = false;
};

// What is between the braces of {a,b} or {1..3}.
Words Alternatives(std::string_view inside) {
  if (absl::StrContains(inside, ',')) return absl::StrSplit(inside, ',');
  const Words ends = absl::StrSplit(inside, "..");
  int first = 0;
  int last = 0;
  int step = 1;
  if (ends.size() < 2 || !absl::SimpleAtoi(ends[0], &first) || !absl::SimpleAtoi(ends[1], &last) ||
      (ends.size() > 2 && !absl::SimpleAtoi(ends[2], &step)) || step < 1) {
    return {};
  }
  const int width = ends[0].starts_with('0') && ends[0].size() < 20 ? ends[0].size() : 1;
  Words words;
  for (int64_t i = first; std::min(first, last) <= i && i <= std::max(first, last);
       i += first <= last ? step : -step) {
    if (words.size() == kMaxRange) return {};
    words.push_back(absl::StrFormat("%0*d", width, i));
  }
  return words;
}

bool IsSpread(const WordPart& part) {
  return part.text == "@" || (!part.index.empty() && Literal(part.index[0]) == "@");
}

}  // namespace

Words Shell::Fields(std::span<const Word> words) {
  Words fields;
  for (const Word& word : words) AppendFields(word, fields);
  return fields;
}

void Shell::AppendFields(const Word& word, Words& fields) {
  const DepthGuard level(*this);
  if (over_budget_) return;
  for (size_t i = 0; i < word.size(); ++i) {
    const std::string& text = word[i].text;
    const size_t close = text.find('}');
    const size_t open = text.rfind('{', close);
    if (word[i].kind != WordPart::kText || word[i].quoted || close == std::string::npos ||
        open == std::string::npos) {
      continue;
    }
    const Words alternatives = Alternatives(text.substr(open + 1, close - open - 1));
    for (const std::string& alternative : alternatives) {
      if (!Spend(std::ssize(text) + 256 * std::ssize(word))) return;
      Word one = word;
      one[i].text.replace(open, close - open + 1, alternative);
      AppendFields(one, fields);
    }
    if (!alternatives.empty()) return;
  }
  FieldWriter writer(fields, Find("IFS") != nullptr ? Scalar("IFS").substr(0, 16) : " \t\n");
  for (const WordPart& part : word) {
    const auto [values, are_fields] = Expand(part, /*splits=*/true);
    if (part.kind == WordPart::kText || (part.quoted && !IsSpread(part) && !are_fields)) {
      writer.Keep(absl::StrJoin(values, " "), part.quoted);
      continue;
    }
    const bool kept = part.quoted || are_fields;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i > 0) writer.End();
      const int64_t before = std::ssize(fields);
      kept ? writer.Keep(values[i], /*quoted=*/true) : writer.Split(values[i]);
      if (!Spend(32 * (std::ssize(fields) - before))) return;
    }
  }
  writer.End();
}

std::string Shell::Text(const Word& word) {
  std::string text;
  for (const WordPart& part : word) {
    const Words values = Expand(part, /*splits=*/false).values;
    const bool by_ifs = Find("IFS") != nullptr && !IsSpread(part) && part.operation.empty();
    text += absl::StrJoin(values, by_ifs ? KnownPart(Scalar("IFS")).substr(0, 1) : " ");
  }
  return Bounded(std::move(text));
}

std::string Shell::Pattern(const Word& word, std::string_view special) {
  std::string pattern;
  for (const WordPart& part : word) {
    const Words values = Expand(part, /*splits=*/false).values;
    for (const char c : Bare(absl::StrJoin(values, " "))) {
      if (part.quoted && absl::StrContains(special, c)) pattern += '\\';
      pattern += c;
    }
  }
  return Bounded(std::move(pattern));
}

Shell::Expansion Shell::Expand(const WordPart& part, bool splits) {
  const DepthGuard level(*this);
  if (over_budget_) return {};
  const int line = std::exchange(line_, part.line > 0 ? part.line : line_);
  Expansion expansion;
  Words& values = expansion.values;
  if (part.kind == WordPart::kText) values = {part.text};
  if (part.kind == WordPart::kParameter) expansion = Parameter(part, splits);
  if (part.kind == WordPart::kArithmetic) values = {Arithmetic(Text(part.operands[0]))};
  if (part.kind == WordPart::kCommand) values = {Substitute(part)};
  for (const std::string& value : values) Spend(std::ssize(value) + 32);
  if (!over_budget_) line_ = line;
  return expansion;
}

std::string Shell::Substitute(const WordPart& part) {
  const std::string mark = Opaque(absl::StrCat(Quoted(Shortened(KnownPart(part.text), 80)),
                                               ", a command that Ballast does not run"));
  const std::string outer = std::exchange(substitution_, mark);
  const std::string printed = Scalar(">");
  Set(">", "");
  InSubshell([&] { Run(*part.body); });
  std::string output = Scalar(">");
  Set(">", printed);
  substitution_ = outer;
  output.erase(output.find_last_not_of('\n') + 1);
  return output;
}

}  // namespace ballast::formats::script
