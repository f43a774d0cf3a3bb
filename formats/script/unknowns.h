#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// Some values, such as the output of `date`, could be known only by running the script. Each is
// represented by a mark inside the text. A mark starts with NUL, which no shell value can hold, and
// passes through quoting, splitting and eval unchanged.
namespace ballast::formats::script {

using Words = std::vector<std::string>;

struct Unknown {
  enum Kind : char {
    kOpaque = 'o',  // The value could be any text.
    kUnset = 'u',   // An unset variable is empty, but an error names it if a flag needed it.
    kGap = 'g',     // The word after this one held only unset variables, and has vanished.
  };
  Kind kind = kOpaque;
  std::string origin;  // The file and line, such as "train.sh:12".
  std::string what;    // It completes the message "... depends on".
  std::string fix;     // It precedes ", or give --flag" in the message, and may be empty.
  bool is_argument = false;
  // If the mark stands for words in which two branches differ, these are the flags among them, and
  // whether the words may start with a value for the preceding flag.
  std::set<std::string> flags;
  bool may_be_value = true;

  auto operator<=>(const Unknown&) const = default;
};

class Unknowns {
 public:
  // Returns the mark that stands for `unknown`.
  std::string Mark(const Unknown& unknown);
  // The unknowns whose marks are in the text.
  std::vector<Unknown> In(std::string_view text) const;
  // The text's first opaque unknown, or its first unknown if none is opaque.
  Unknown Cause(std::string_view text) const;

 private:
  std::map<Unknown, size_t> ids_;
  std::deque<Unknown> all_;
};

bool HasMark(std::string_view text, Unknown::Kind kind);
inline bool IsOpaque(std::string_view text) { return HasMark(text, Unknown::kOpaque); }

// Removes the marks of unset variables, which expand to nothing. Opaque marks stay.
std::string Bare(std::string_view text);

// The text without any mark.
std::string KnownPart(std::string_view text);

// Whether the text is empty, if that can be told.
std::optional<bool> IsEmpty(std::string_view text);

// Returns the text's first mark, changed to that kind.
std::string FirstMarkAs(std::string_view text, Unknown::Kind kind);

}  // namespace ballast::formats::script
