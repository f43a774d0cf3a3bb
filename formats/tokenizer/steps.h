#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "formats/tokenizer/pattern.h"

// What a tokenizer.json does to a text before its model sees it.
namespace ballast::formats {

using Normalizer = std::function<absl::Status(std::string& text)>;

// Unicode normalization to NFC, NFD, NFKC or NFKD.
Normalizer UnicodeForm(bool compose, bool compatibility);
Normalizer Prepend(std::string prefix);
Normalizer Replace(Pattern pattern, std::string replacement);

struct TextSpan {
  std::string_view text;  // It is never empty.
  bool starts_text = false;
};
using SpanSink = absl::FunctionRef<absl::Status(TextSpan)>;
// Splits a span, and gives each result to the sink. No token crosses from one span to the next.
using PreTokenizer = std::function<absl::Status(TextSpan, SpanSink)>;

enum class Keep { kAll, kMatches, kRest };
PreTokenizer SplitBy(Pattern pattern, Keep keep);
// Cuts after each match. A match stays with the text before it, unless that is another match.
PreTokenizer SplitAfter(Pattern pattern);

// Replaces each space with `mark`. It also puts `mark` before the spans that `prefix` selects,
// unless they already start with it.
enum class Prefix { kAlways, kFirst, kNever };
PreTokenizer Metaspace(std::string mark, Prefix prefix);

}  // namespace ballast::formats
