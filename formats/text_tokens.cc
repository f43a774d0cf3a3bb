#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/text_file.h"
#include "formats/tokens.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {
namespace {

// Every rank holds all of a text's tokens. Larger corpora belong in the indexed format.
constexpr int64_t kMaxTextBytes = 256 << 20;
constexpr int32_t kByteEndOfDocument = 256;
// It stands for that id among JSON documents, whose UTF-8 never holds it.
constexpr char kEndOfDocumentByte = '\xFF';

class TextTokens final : public Tokens {
 public:
  TextTokens(const v1::TokenizerPatch& tokenizer, int64_t file_bytes)
      : reads_bytes_(tokenizer.type() == "ByteTokenizer"),
        last_id_(tokenizer.vocab_size() - 1),
        file_bytes_(file_bytes) {}

  absl::Status Append(std::string text) {
    if (reads_bytes_) {
      bytes_ = bytes_.empty() ? std::move(text) : std::move(bytes_) + text;
      return absl::OkStatus();
    }
    for (const std::string_view word :
         absl::StrSplit(text, absl::ByAsciiWhitespace(), absl::SkipEmpty())) {
      if (absl::SimpleAtoi(word, &ids_.emplace_back())) continue;
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is not a token id, which is all that NullTokenizer reads. For words, "
                          "use --tokenizer-type ByteTokenizer.",
                          Quoted(Shortened(word, 40))));
    }
    return absl::OkStatus();
  }

  absl::Status AppendDocument(std::string_view json_line) {
    const auto object = nlohmann::json::parse(json_line, nullptr, /*allow_exceptions=*/false);
    if (object.is_discarded()) {
      return absl::InvalidArgumentError("This is not JSON in UTF-8. Mend or remove the line.");
    }
    const auto text = object.find("text");
    if (text == object.end() || !text->is_string()) {
      return absl::InvalidArgumentError(
          R"(There is no "text" string. Write one {"text": "..."} on each line.)");
    }
    if (document_starts_.empty()) document_starts_.push_back(0);
    ABSL_RETURN_IF_ERROR(Append(text->get_ref<const std::string&>()));
    reads_bytes_ ? bytes_.push_back(kEndOfDocumentByte) : ids_.push_back(last_id_);
    document_starts_.push_back(size());
    return absl::OkStatus();
  }

  std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const override {
    if (document_starts_.empty()) return layout::SplitRanges(shares, size());
    std::array<layout::Range, 3> ranges =
        layout::SplitRanges(shares, std::ssize(document_starts_) - 1);
    for (layout::Range& range : ranges) {
      range = {document_starts_[range.begin], document_starts_[range.end]};
    }
    return ranges;
  }

  void Read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = reads_bytes_ ? ByteId(bytes_[first++]) : ids_[first++];
  }

  // While an array grows, it exists twice.
  int64_t ResidentBytes() const override {
    if (reads_bytes_ && document_starts_.empty()) return file_bytes_;
    return file_bytes_ +
           2 * (std::ssize(bytes_) + 4 * std::ssize(ids_) + 8 * std::ssize(document_starts_));
  }

 private:
  int64_t size() const { return reads_bytes_ ? std::ssize(bytes_) : std::ssize(ids_); }
  int64_t ByteId(char byte) const {
    const bool ends_document = byte == kEndOfDocumentByte && !document_starts_.empty();
    return ends_document ? kByteEndOfDocument : static_cast<unsigned char>(byte);
  }

  bool reads_bytes_;
  int32_t last_id_;
  int64_t file_bytes_;
  std::string bytes_;                     // ByteTokenizer's tokens.
  std::vector<int32_t> ids_;              // NullTokenizer's.
  std::vector<int64_t> document_starts_;  // And the last one's end. Empty for a plain text.
};

// Such a file would train without complaint, as bytes that mean nothing.
bool LooksBinary(std::string_view text) {
  const std::string_view start = text.substr(0, 4096);
  // A text may have a stray zero byte, but not one in every hundred.
  return text.starts_with("\x1F\x8B") || text.starts_with("\x28\xB5\x2F\xFD") ||
         100 * std::ranges::count(start, '\0') > std::ssize(start);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokens>> OpenTextTokens(const std::filesystem::path& path,
                                                       const v1::TokenizerPatch& tokenizer) {
  absl::StatusOr<std::string> text = ReadTextFile(path, kMaxTextBytes);
  if (absl::IsOutOfRange(text.status())) {
    return absl::InvalidArgumentError(
        absl::StrCat(text.status().message(), " Preprocess it into a .bin/.idx pair."));
  }
  ABSL_RETURN_IF_ERROR(text.status());
  const std::string name = Quoted(path.string());
  if (LooksBinary(*text)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is compressed or binary, not text. Unpack it, or save it as UTF-8 text.", name));
  }

  auto tokens = std::make_unique<TextTokens>(tokenizer, std::ssize(*text));
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension != ".jsonl" && extension != ".ndjson" && extension != ".json") {
    const absl::Status status = tokens->Append(*std::move(text));
    if (!status.ok()) return absl::InvalidArgumentError(absl::StrCat(name, ": ", status.message()));
    return tokens;
  }
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(*text, '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    if (const absl::Status status = tokens->AppendDocument(line); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, ", line ", number, ": ", status.message()));
    }
  }
  return tokens;
}

}  // namespace ballast::formats
