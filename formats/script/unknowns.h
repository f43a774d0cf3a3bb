#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// What only running the script would tell travels inside its text, as a mark. A mark starts with
// NUL, which no shell value can hold, and passes through quoting, splitting and eval unchanged.
namespace ballast::formats::script {

using Words = std::vector<std::string>;

struct Unknown {
  enum Kind : char {
    kOpaque = 'o',  // Could be any text.
    kUnset = 'u',   // An unset variable: empty, but worth naming if a flag needed it.
    kGap = 'g',     // A whole word of those, which has vanished after the word that holds it.
  };
  Kind kind = kOpaque;
  std::string origin;  // "train.sh:12"
  std::string what;    // Completes "... depends on".
  std::string fix;     // Completes "..., or give --flag"; may be empty.
  bool is_argument = false;
  // For the words in which two branches differ: the flags among them, and whether they start with
  // a value for the flag before.
  std::set<std::string> flags;
  bool may_be_value = true;

  auto operator<=>(const Unknown&) const = default;
};

class Unknowns {
 public:
  // The text that stands for it.
  std::string Mark(const Unknown& unknown);
  // Those whose marks the text holds.
  std::vector<Unknown> In(std::string_view text) const;
  // The first that is opaque, or else the first.
  Unknown Cause(std::string_view text) const;

 private:
  std::map<Unknown, size_t> ids_;
  std::deque<Unknown> all_;
};

bool HasMark(std::string_view text, Unknown::Kind kind);
inline bool IsOpaque(std::string_view text) { return HasMark(text, Unknown::kOpaque); }

// The text as bash would have it, though with its opaque marks.
std::string Bare(std::string_view text);

// The text without any mark.
std::string KnownPart(std::string_view text);

// Whether the text is empty, if that can be told.
std::optional<bool> IsEmpty(std::string_view text);

// The first of the text's marks, as one of another kind.
std::string FirstMarkAs(std::string_view text, Unknown::Kind kind);

}  // namespace ballast::formats::script
