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

// NFC, NFD, NFKC or NFKD.
Normalizer UnicodeForm(bool compose, bool compatibility);
Normalizer Prepend(std::string prefix);
Normalizer Replace(Pattern pattern, std::string replacement);

struct Piece {
  std::string_view text;  // Never empty.
  bool starts_text = false;
};
using PieceSink = absl::FunctionRef<absl::Status(Piece)>;
// Passes on the pieces that it makes of one. No token spans two of them.
using PreTokenizer = std::function<absl::Status(Piece, PieceSink)>;

enum class Keep { kAll, kMatches, kRest };
PreTokenizer SplitBy(Pattern pattern, Keep keep);

// Writes `mark` for each space, and before the pieces that `prefix` names if they lack it.
enum class Prefix { kAlways, kFirst, kNever };
PreTokenizer MarkSpaces(std::string mark, Prefix prefix);

}  // namespace ballast::formats
