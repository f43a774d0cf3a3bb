#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/corpus.h"
#include "data/tokens.h"
#include "formats/files/text_stream.h"

namespace ballast::data {
namespace {

namespace fs = std::filesystem;

// This byte marks the end of a JSON document in memory. It cannot occur in UTF-8.
constexpr char kEndOfDocumentByte = '\xFF';

class TextTokens final : public Tokens {
 public:
  TextTokens(bool reads_bytes, int32_t end_of_document, int64_t file_bytes)
      : reads_bytes_(reads_bytes), end_of_document_(end_of_document), file_bytes_(file_bytes) {}

  absl::Status ReadStream(std::string text, const formats::Tokenizer& tokenizer,
                          const fs::path& path) {
    if (reads_bytes_) {
      bytes_ = std::move(text);
      return absl::OkStatus();
    }
    // It goes block by block, since a tokenizer needs many times the memory of its input.
    ids_ = tokenizer.special_tokens().before;
    int64_t line = 1;
    size_t reach = kCorpusBlockBytes;
    for (std::string_view rest = text; !rest.empty();) {
      const std::optional<Cut> cut = reach < rest.size() ? FindCut(rest.substr(0, reach), tokenizer)
                                                         : Cut{rest.size(), rest.size()};
      reach = (cut ? 0 : reach) + kCorpusBlockBytes;
      if (!cut) continue;
      ABSL_RETURN_IF_ERROR(EncodeText(rest.substr(0, cut->end), tokenizer, {path, line}, ids_));
      line += std::ranges::count(rest.substr(0, cut->next), '\n');
      rest.remove_prefix(cut->next);
    }
    std::ranges::copy(tokenizer.special_tokens().after, std::back_inserter(ids_));
    return absl::OkStatus();
  }

  absl::Status ReadDocuments(std::string_view lines, const formats::Tokenizer& tokenizer,
                             const fs::path& path) {
    if (end_of_document_ < 0) return NoEndOfDocument();
    document_starts_.push_back(0);
    return ForEachDocument(lines, "text", {path, 1}, [&](std::string_view text) -> absl::Status {
      if (reads_bytes_) {
        bytes_.append(text).push_back(kEndOfDocumentByte);
      } else {
        ABSL_RETURN_IF_ERROR(tokenizer.EncodeDocument(text, ids_));
        ids_.push_back(end_of_document_);
      }
      document_starts_.push_back(size());
      return absl::OkStatus();
    });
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

  int64_t size() const override { return reads_bytes_ ? std::ssize(bytes_) : std::ssize(ids_); }
  int64_t documents() const override {
    return document_starts_.empty() ? 1 : std::ssize(document_starts_) - 1;
  }
  int64_t DocumentStart(int64_t document) const override {
    return document_starts_.empty() ? Tokens::DocumentStart(document) : document_starts_[document];
  }

  // While an array grows, it exists twice.
  int64_t ResidentBytes() const override {
    if (reads_bytes_ && document_starts_.empty()) return file_bytes_;
    return file_bytes_ +
           2 * (std::ssize(bytes_) + 4 * std::ssize(ids_) + 8 * std::ssize(document_starts_));
  }

 private:
  int64_t ByteId(char byte) const {
    const bool ends_document = byte == kEndOfDocumentByte && !document_starts_.empty();
    return ends_document ? end_of_document_ : static_cast<unsigned char>(byte);
  }

  bool reads_bytes_;
  int32_t end_of_document_;
  int64_t file_bytes_;
  std::string bytes_;         // ByteTokenizer's tokens are kept here, one byte each.
  std::vector<int32_t> ids_;  // Any other tokenizer's are kept here.
  // Where each document starts, and then where the last one ends. It is empty for plain text.
  std::vector<int64_t> document_starts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tokens>> OpenTextTokens(const fs::path& path,
                                                       LazyTokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(formats::TextStream stream, formats::TextStream::Open(path));
  std::error_code no_size;
  const auto stored = static_cast<int64_t>(fs::file_size(path, no_size));
  std::string text;
  if (stored <= kMaxUnpreparedBytes && !no_size) text.reserve(stored);
  while (!stream.at_end()) {
    if (stored <= kMaxUnpreparedBytes) {
      ABSL_RETURN_IF_ERROR(stream.Read(kCorpusBlockBytes, text));
    }
    if (std::max(stored, std::ssize(text)) > kMaxUnpreparedBytes) return TooLargeUnprepared(path);
  }
  if (LooksBinary(text)) return BinaryFile(path);
  ABSL_ASSIGN_OR_RETURN(const formats::Tokenizer* opened, tokenizer.Get());
  // A text that was unpacked has been copied as it grew.
  auto tokens = std::make_unique<TextTokens>(
      tokenizer.patch().type() == "ByteTokenizer", opened->end_of_document(),
      std::ssize(text) * (std::ssize(text) > stored ? 2 : 1));
  ABSL_RETURN_IF_ERROR(stream.is_parquet() || NamesJsonLines(path)
                           ? tokens->ReadDocuments(text, *opened, path)
                           : tokens->ReadStream(std::move(text), *opened, path));
  return tokens;
}

absl::StatusOr<std::unique_ptr<Tokens>> OpenTextTokens(const fs::path& path,
                                                       const v1::TokenizerPatch& tokenizer) {
  LazyTokenizer lazy(tokenizer);
  return OpenTextTokens(path, lazy);
}

}  // namespace ballast::data
