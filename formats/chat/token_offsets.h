#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/tokenizer/tokenizer.h"

namespace ballast::chat {

// Finds the tokens at places in a text that has been encoded whole. A normalizer may have changed
// the text, so it encodes the text up to each place again, from the last control token before it.
class TokenOffsets {
 public:
  TokenOffsets(const formats::Tokenizer& tokenizer, std::string_view text,
               std::span<const int32_t> ids);

  // The index of the token that holds the byte at `offset`, or the number of tokens.
  size_t TokenAt(size_t offset) const { return Locate(offset).first; }
  // The index after the token that holds the byte before `offset`.
  size_t TokenAfter(size_t offset) const;

 private:
  struct Anchor {
    size_t offset = 0;
    size_t token = 0;
  };

  // The number of tokens wholly before `offset`, and whether the next one starts before it too.
  std::pair<size_t, bool> Locate(size_t offset) const;

  const formats::Tokenizer& tokenizer_;
  std::string_view text_;
  std::span<const int32_t> ids_;
  std::vector<Anchor> anchors_ = {{}};
};

}  // namespace ballast::chat
