#include "formats/tokenizer/added_tokens.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "formats/tokenizer/characters.h"

namespace ballast::formats {
namespace {

std::string_view ContentOf(const AddedToken& token) { return token.content; }

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(text.substr(PreviousCharacter(text, begin)))) ||
         (end < text.size() && IsWordCharacter(text.substr(end)));
}

}  // namespace

void AddedTokens::Add(const AddedToken& token) {
  if (token.content.empty()) return;
  auto& tokens = by_first_byte_[static_cast<uint8_t>(token.content.front())];
  tokens.insert(std::ranges::lower_bound(tokens, ContentOf(token), {}, ContentOf), token);
}

const AddedToken* AddedTokens::LongestAt(std::string_view text) const {
  const auto& tokens = by_first_byte_[static_cast<uint8_t>(text.front())];
  // Take the last token that sorts at or before the text. If it is not a prefix of the text, any
  // match lies within their common prefix.
  while (true) {
    auto last = std::ranges::upper_bound(tokens, text, {}, ContentOf);
    if (last == tokens.begin()) return nullptr;
    --last;
    if (text.starts_with(last->content)) return &*last;
    text = text.substr(0, std::ranges::mismatch(text, last->content).in1 - text.begin());
  }
}

absl::Status AddedTokens::Divide(TextSpan span, std::vector<int32_t>& ids, SpanSink sink) const {
  const std::string_view text = span.text;
  size_t done = 0;
  const auto pass_on = [&](size_t end) {
    if (end <= done) return absl::OkStatus();
    return sink({text.substr(done, end - done), span.starts_text && done == 0});
  };
  for (size_t at = 0; at < text.size();) {
    const bool may_start = !by_first_byte_[static_cast<uint8_t>(text[at])].empty();
    const AddedToken* token = may_start ? LongestAt(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    size_t begin = at;
    at += token->content.size();
    if (token->single_word && TouchesWord(text, begin, at)) continue;
    while (token->lstrip && begin > done &&
           IsWhiteSpace(text.substr(PreviousCharacter(text, begin)))) {
      begin = PreviousCharacter(text, begin);
    }
    ABSL_RETURN_IF_ERROR(pass_on(begin));
    ids.push_back(token->id);
    done = at;
    while (token->rstrip && done < text.size() && IsWhiteSpace(text.substr(done))) {
      done = NextCharacter(text, done);
    }
  }
  return pass_on(text.size());
}

}  // namespace ballast::formats
