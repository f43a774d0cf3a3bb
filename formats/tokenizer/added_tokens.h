#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "formats/tokenizer/steps.h"

namespace ballast::formats {

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool normalized = false;  // It is looked for after the normalizers, not before.
  bool single_word = false;
  bool lstrip = false;  // The token absorbs the white space on its left, or on its right.
  bool rstrip = false;
  bool special = false;

  // Some tokenizers do not mark their roles' headers as special.
  bool is_control() const {
    return special || content.starts_with("<|") || content.starts_with("<｜");
  }
};

// A tokenizer's added tokens, which are matched literally in the text. The leftmost match wins, and
// then the longest.
class AddedTokens {
 public:
  void Add(const AddedToken& token);

  // Goes through the text in order. It appends the id of each added token, and gives `sink` the
  // text between them.
  absl::Status Divide(TextSpan span, std::vector<int32_t>& ids, SpanSink sink) const;

 private:
  const AddedToken* LongestAt(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // Each list is sorted by content.
};

}  // namespace ballast::formats
