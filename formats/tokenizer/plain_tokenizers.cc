#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/tokenizer/description.h"

namespace ballast::formats {
namespace {

constexpr int32_t kBytes = 256;

// Its last id ends a document, unless the patch names another.
class PlainTokenizer : public Tokenizer {
 public:
  PlainTokenizer(int32_t size, const v1::TokenizerPatch& patch)
      : size_(size), end_(patch.has_end_of_document() ? patch.end_of_document() : size - 1) {}

  int32_t vocabulary_size() const final { return size_; }
  int32_t end_of_document() const final { return end_; }

 private:
  int32_t size_;
  int32_t end_;
};

class ByteTokenizer final : public PlainTokenizer {
 public:
  explicit ByteTokenizer(const v1::TokenizerPatch& patch) : PlainTokenizer(kBytes + 1, patch) {}

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
    ids.insert(ids.end(), bytes, bytes + text.size());
    return absl::OkStatus();
  }

  std::string Decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < kBytes) text += static_cast<char>(id);
    }
    return text;
  }
};

class NullTokenizer final : public PlainTokenizer {
 public:
  explicit NullTokenizer(const v1::TokenizerPatch& patch)
      : PlainTokenizer(patch.vocab_size(), patch) {}

  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids) const override {
    for (const std::string_view word :
         absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty())) {
      if (absl::SimpleAtoi(word, &ids.emplace_back())) continue;
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is not a token id, which is all that NullTokenizer reads. For words, "
                          "use --tokenizer-type ByteTokenizer.",
                          Quoted(Shortened(word, 40))));
    }
    return absl::OkStatus();
  }

  std::string Decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) {
      if (id >= 0 && id < vocabulary_size()) absl::StrAppend(&text, text.empty() ? "" : " ", id);
    }
    return text;
  }
};

}  // namespace

std::unique_ptr<Tokenizer> MakePlainTokenizer(const v1::TokenizerPatch& patch) {
  if (patch.type() == "NullTokenizer") return std::make_unique<NullTokenizer>(patch);
  return std::make_unique<ByteTokenizer>(patch);
}

}  // namespace ballast::formats
