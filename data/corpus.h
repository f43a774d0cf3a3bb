#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "formats/tokenizer/tokenizer.h"

// How a corpus's text becomes tokens, for a job and for `preprocess` alike.
namespace ballast::data {

inline constexpr size_t kCorpusBlockBytes = 256 << 10;

// Each rank holds all the tokens of a file that is not preprocessed, so its text has this limit.
inline constexpr int64_t kMaxUnpreparedBytes = 256 << 20;
absl::Status TooLargeUnprepared(const std::filesystem::path& path);

// Where a part of a corpus starts, for messages.
struct CorpusPlace {
  std::filesystem::path path;
  int64_t line = 1;  // In a Parquet file it is the row.

  // Such as "'a.jsonl', line 3".
  std::string Text() const;
  absl::Status Error(std::string_view message) const;
};

// Whether the extension, ignoring one of compression, is that of JSON Lines.
bool NamesJsonLines(const std::filesystem::path& path);

// Whether a file starts as compressed or binary data does. Unless it is refused, such a file would
// be trained on as meaningless bytes.
bool LooksBinary(std::string_view text);

// The error for such a file.
absl::Status BinaryFile(const std::filesystem::path& path);

// Visits the string at `key` of each line that is not blank. Every error gets its line's number.
absl::Status ForEachDocument(std::string_view lines, const std::string& key, CorpusPlace place,
                             absl::FunctionRef<absl::Status(std::string_view)> visit);

// Encodes a part of a plain text. An error gets the number of the line at fault.
absl::Status EncodeText(std::string_view text, const formats::Tokenizer& tokenizer,
                        CorpusPlace place, std::vector<int32_t>& ids);

// One part ends at `end`, and the next starts at `next`. Between them may lie a space, which a
// tokenizer of SentencePiece's kind puts back.
struct Cut {
  size_t end = 0;
  size_t next = 0;
};

// `text` is the start of a longer text. Finds a place near its end where cutting does not change
// the token ids, by trying the tokenizer on the text around it. If there is no such place it
// returns nothing, until `text` reaches 16 MiB: then it cuts anyway.
std::optional<Cut> FindCut(std::string_view text, const formats::Tokenizer& tokenizer);

// The error for a tokenizer that lacks an end-of-document token where one is needed.
absl::Status NoEndOfDocument();

}  // namespace ballast::data
