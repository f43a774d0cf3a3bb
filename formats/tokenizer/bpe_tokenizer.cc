#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/description.h"

namespace ballast::formats {
namespace {

// Takes the steps of the `tokenizers` library in its order: added tokens, normalizers, the added
// tokens that are normalized, pre-tokenizers, and the model.
class BpeTokenizer final : public SpelledTokenizer {
 public:
  explicit BpeTokenizer(BpeDescription description)
      : description_(std::move(description)), bpe_(description_.model) {
    set_special_tokens(description_.special_tokens);
  }

  absl::Status Index(const TokenizerConfig& config) {
    auto ids = std::move(description_.model.ids);
    description_.model.merges = {};
    std::vector<AddedToken> added = config.added;
    // If two added tokens have the same content, the later one wins.
    added.insert(added.end(), description_.added.begin(), description_.added.end());
    for (const auto& [spelling, id] : ids) spellings_[id].text = spelling;
    absl::flat_hash_map<std::string, AddedToken> by_content;
    for (const AddedToken& token : added) by_content[token.content] = token;
    for (auto& [content, token] : by_content) {
      ids[content] = token.id;
      spellings_[token.id] = {content, true};
      if (token.is_control() && !content.empty()) control_tokens_[token.id] = content;
      if (token.normalized) {
        ABSL_RETURN_IF_ERROR(Normalize(token.content));
      }
      (token.normalized ? normalized_tokens_ : raw_tokens_).Add(token);
    }
    for (const auto& [id, spelling] : spellings_) size_ = std::max(size_, id + 1);
    end_ = config.EndOfDocument(size_, [&ids](const std::string& spelling) {
      const auto found = ids.find(spelling);
      return found == ids.end() ? -1 : found->second;
    });
    return absl::OkStatus();
  }

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    ABSL_RETURN_IF_ERROR(CheckUtf8(text));
    return raw_tokens_.Divide({text, true}, ids, [&](TextSpan raw) -> absl::Status {
      std::string normal(raw.text);
      ABSL_RETURN_IF_ERROR(Normalize(normal));
      return normalized_tokens_.Divide({normal, raw.starts_text}, ids,
                                       [&](TextSpan span) { return EncodeFrom(0, span, ids); });
    });
  }

  std::string Decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (const auto found = spellings_.find(id); found != spellings_.end()) {
        text += TextOf(found->second);
      }
    }
    if (description_.strips_space && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

  std::string SpellingOf(int32_t id) const override {
    const auto found = spellings_.find(id);
    return found == spellings_.end() ? "" : found->second.text;
  }

 private:
  struct Spelling {
    std::string text;
    bool added = false;
  };

  absl::Status Normalize(std::string& text) const {
    for (const Normalizer& step : description_.normalizers) ABSL_RETURN_IF_ERROR(step(text));
    return absl::OkStatus();
  }

  absl::Status EncodeFrom(size_t step, TextSpan span, std::vector<int32_t>& ids) const {
    if (step == description_.pre_tokenizers.size()) {
      bpe_.Encode(span.text, ids);
      return absl::OkStatus();
    }
    return description_.pre_tokenizers[step](
        span, [&](TextSpan part) { return EncodeFrom(step + 1, part, ids); });
  }

  std::string TextOf(const Spelling& spelling) const {
    const std::string& text = spelling.text;
    if (description_.model.byte_level) {
      return spelling.added ? text : BytesOfSpelling(text).value_or(text);
    }
    uint32_t byte = 0;
    if (description_.model.byte_fallback && text.size() == 6 && text.starts_with("<0x") &&
        text.ends_with('>') && absl::SimpleHexAtoi(text.substr(3, 2), &byte)) {
      return {static_cast<char>(byte)};
    }
    return absl::StrReplaceAll(text, {{description_.metaspace, " "}});
  }

  BpeDescription description_;
  Bpe bpe_;
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  absl::flat_hash_map<int32_t, Spelling> spellings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SpelledTokenizer>> MakeBpeTokenizer(BpeDescription description,
                                                                   const TokenizerConfig& config) {
  auto tokenizer = std::make_unique<BpeTokenizer>(std::move(description));
  ABSL_RETURN_IF_ERROR(tokenizer->Index(config));
  return tokenizer;
}

}  // namespace ballast::formats
