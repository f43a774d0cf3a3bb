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

// Where a part of a corpus starts, for messages.
struct CorpusPlace {
  std::filesystem::path path;
  int64_t line = 1;

  absl::Status Error(std::string_view message) const;
};

// By its extension, also before a ".gz".
bool NamesJsonLines(const std::filesystem::path& path);

// Such a file would train without complaint, as bytes that mean nothing.
bool LooksBinary(std::string_view text);

// Visits the string at `key` of each line that is not blank. Every error gets its line's number.
absl::Status ForEachDocument(std::string_view lines, const std::string& key, CorpusPlace place,
                             absl::FunctionRef<absl::Status(std::string_view)> visit);

// Encodes a part of a plain text. An error gets the number of the line at fault.
absl::Status EncodeText(std::string_view text, const Tokenizer& tokenizer, CorpusPlace place,
                        std::vector<int32_t>& ids);

// One part ends at `end`, and the next starts at `next`. Between them may lie a space, which a
// tokenizer of SentencePiece's kind puts back.
struct Cut {
  size_t end = 0;
  size_t next = 0;
};

// A place near the end of `text`, which goes on, where it can be cut without changing its ids. The
// tokenizer is tried on the text around it. Only a text of 16 MiB is cut even if there is none.
std::optional<Cut> FindCut(std::string_view text, const Tokenizer& tokenizer);

absl::Status NoEndOfDocument();

}  // namespace ballast::data
