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
  bool strips_left = false;  // It takes the white space on that side with it.
  bool strips_right = false;
  bool special = false;
};

// Tokens that are found in the text as they are, the leftmost and then the longest first.
class AddedTokens {
 public:
  void Add(const AddedToken& token);

  // Appends the tokens' ids, and in their turn passes on the pieces between them.
  absl::Status Divide(Piece piece, std::vector<int32_t>& ids, PieceSink sink) const;

 private:
  const AddedToken* LongestAt(std::string_view text) const;

  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // Each sorted by content.
};

}  // namespace ballast::formats
