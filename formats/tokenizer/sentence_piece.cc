#include <sentencepiece_processor.h>

#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/description.h"

namespace ballast::formats {
namespace {

class SentencePiece final : public SpelledTokenizer {
 public:
  bool Load(const std::filesystem::path& path, const TokenizerConfig& config) {
    if (!processor_.Load(path.native()).ok()) return false;
    size_ = processor_.GetPieceSize();
    // The model's own tokens, such as </s>, are left to the library, which never finds them in
    // text.
    for (const AddedToken& token : config.added) {
      if (InModel(token.id)) continue;
      added_.Add(token);
      added_spellings_[token.id] = token.content;
      if (token.is_control() && !token.content.empty()) control_tokens_[token.id] = token.content;
      size_ = std::max(size_, token.id + 1);
    }
    added_and_control_ = added_;
    for (int32_t id = 0; InModel(id); ++id) {
      if (!processor_.IsControl(id)) continue;
      control_tokens_[id] = SpellingOf(id);
      added_and_control_.Add({.content = SpellingOf(id), .id = id});
    }
    end_ = config.EndOfDocument(size_, [this](const std::string& name) { return IdOf(name); });
    if (processor_.eos_id() >= 0 && !config.roles.contains("eos_token")) end_ = processor_.eos_id();
    SpecialTokens around;
    if (config.adds_bos && processor_.bos_id() >= 0) around.before = {processor_.bos_id()};
    if (config.adds_eos && end_ >= 0) around.after = {end_};
    set_special_tokens(std::move(around));
    return true;
  }

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    return EncodeAround(added_, text, ids);
  }

  absl::Status EncodeChat(std::string_view text, std::vector<int32_t>& ids) const override {
    return EncodeAround(added_and_control_, text, ids);
  }

  std::string Decode(std::span<const int32_t> ids) const override {
    std::string text;
    std::vector<int> run;
    for (const int32_t id : ids) {
      if (InModel(id)) {
        run.push_back(id);
      } else if (added_spellings_.contains(id)) {
        text += processor_.DecodeIds(run) + SpellingOf(id);
        run.clear();
      }
    }
    return text + processor_.DecodeIds(run);
  }

  std::string SpellingOf(int32_t id) const override {
    if (InModel(id)) return processor_.IdToPiece(id);
    const auto found = added_spellings_.find(id);
    return found == added_spellings_.end() ? "" : found->second;
  }

 private:
  absl::Status EncodeAround(const AddedTokens& tokens, std::string_view text,
                            std::vector<int32_t>& ids) const {
    ABSL_RETURN_IF_ERROR(CheckUtf8(text));
    return tokens.Divide({text, true}, ids, [&](TextSpan piece) {
      std::vector<int> part;
      const auto status = processor_.Encode(piece.text, &part);
      ids.insert(ids.end(), part.begin(), part.end());
      if (status.ok()) return absl::OkStatus();
      return absl::InvalidArgumentError(
          absl::StrFormat("SentencePiece cannot encode the text: %s. Check its model.",
                          Printable(status.message())));
    });
  }

  bool InModel(int32_t id) const { return id >= 0 && id < processor_.GetPieceSize(); }

  int32_t IdOf(const std::string& spelling) const {
    for (const auto& [id, added] : added_spellings_) {
      if (added == spelling) return id;
    }
    const int id = processor_.PieceToId(spelling);
    return SpellingOf(id) == spelling ? id : -1;
  }

  sentencepiece::SentencePieceProcessor processor_;
  AddedTokens added_;
  AddedTokens added_and_control_;
  std::map<int32_t, std::string> added_spellings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SpelledTokenizer>> OpenSentencePiece(
    const std::filesystem::path& path, const TokenizerConfig& config) {
  auto tokenizer = std::make_unique<SentencePiece>();
  if (tokenizer->Load(path, config)) return tokenizer;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is not a SentencePiece model. If it is tiktoken's, as Llama 3's tokenizer.model is, name "
      "the model's tokenizer.json.",
      Quoted(path.string())));
}

}  // namespace ballast::formats
