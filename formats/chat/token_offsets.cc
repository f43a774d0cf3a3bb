#include "formats/chat/token_offsets.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/jinja/strings.h"

namespace ballast::chat {

TokenOffsets::TokenOffsets(const formats::Tokenizer& tokenizer, std::string_view text,
                           std::span<const int32_t> ids)
    : tokenizer_(tokenizer), text_(text), ids_(ids) {
  size_t from = 0;
  for (size_t token = 0; token < ids.size(); ++token) {
    const auto control = tokenizer.control_tokens().find(ids[token]);
    if (control == tokenizer.control_tokens().end()) continue;
    const size_t offset = jinja::FindText(text, control->second, from);
    if (offset == std::string_view::npos) return;
    anchors_.push_back({offset, token});
    from = offset + control->second.size();
  }
}

size_t TokenOffsets::TokenAfter(size_t offset) const {
  const auto [before, straddles] = Locate(offset);
  return straddles ? before + 1 : before;
}

std::pair<size_t, bool> TokenOffsets::Locate(size_t offset) const {
  if (offset >= text_.size()) return {ids_.size(), false};
  const Anchor anchor = *std::prev(std::ranges::upper_bound(anchors_, offset, {}, &Anchor::offset));
  std::vector<int32_t> own;
  // The whole text could be encoded, and so can its start.
  tokenizer_.EncodeChat(text_.substr(anchor.offset, offset - anchor.offset), own).IgnoreError();
  const auto [differs, whole] = std::ranges::mismatch(own, ids_.subspan(anchor.token));
  const size_t shared = whole - ids_.begin();
  if (differs == own.end()) return {shared, false};
  // What follows has changed how the last bytes are split. Both are decoded after the same token,
  // since a decoder may drop a space at the start.
  const size_t back = differs == own.begin() ? 0 : 1;
  const size_t wanted = tokenizer_.Decode({differs - back, own.end()}).size();
  const auto bytes_up_to = [&](size_t end) {
    return tokenizer_.Decode(ids_.subspan(shared - back, end - shared + back)).size();
  };
  const auto ends = std::views::iota(shared + 1, std::min(ids_.size(), shared + wanted + 1) + 1);
  const size_t before =
      shared + (std::ranges::upper_bound(ends, wanted, {}, bytes_up_to) - ends.begin());
  return {before, before < ids_.size() && bytes_up_to(before) < wanted};
}

}  // namespace ballast::chat
