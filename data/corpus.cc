#include "data/corpus.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "data/json_line.h"
#include "formats/tokenizer/characters.h"

namespace ballast::data {
namespace {

constexpr size_t kContextBytes = 512;  // So much text on each side of a cut is compared.
constexpr int kMaxPlacesTried = 32;
constexpr size_t kMaxUncutBytes = 16 << 20;

size_t CharacterAround(std::string_view text, size_t at) {
  for (int steps = 0; steps < 3 && at > 0 && !formats::StartsCharacter(text[at]); ++steps) --at;
  return at;
}

bool KeepsIds(std::string_view text, Cut cut, const formats::Tokenizer& tokenizer) {
  const size_t begin = CharacterAround(text, cut.end - kContextBytes);
  const size_t end = CharacterAround(text, cut.end + kContextBytes);
  std::vector<int32_t> whole;
  std::vector<int32_t> parts;
  return tokenizer.Encode(text.substr(begin, end - begin), whole).ok() &&
         tokenizer.Encode(text.substr(begin, cut.end - begin), parts).ok() &&
         tokenizer.Encode(text.substr(cut.next, end - cut.next), parts).ok() && whole == parts;
}

}  // namespace

std::string CorpusPlace::Text() const {
  return absl::StrCat(Quoted(path.string()), path.extension() == ".parquet" ? ", row " : ", line ",
                      line);
}

absl::Status CorpusPlace::Error(std::string_view message) const {
  return absl::InvalidArgumentError(absl::StrCat(Text(), ": ", message));
}

bool NamesJsonLines(const std::filesystem::path& path) {
  const std::string lower = absl::AsciiStrToLower(path.native());
  std::string_view name = lower;
  for (const char* packing : {".gz", ".zst", ".bz2"}) name = absl::StripSuffix(name, packing);
  return name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.ends_with(".json");
}

bool LooksBinary(std::string_view text) {
  const std::string_view start = text.substr(0, 4096);
  // A text may have a stray zero byte, but not one in every hundred.
  return text.starts_with("\x1F\x8B") || text.starts_with("\x28\xB5\x2F\xFD") ||
         text.starts_with("\xFD\x37zXZ") || text.starts_with("BZh91AY&SY") ||
         text.starts_with("PK\x03\x04") || text.starts_with("PAR1\x15") ||
         100 * std::ranges::count(start, '\0') > std::ssize(start);
}

absl::Status TooLargeUnprepared(const std::filesystem::path& path) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s holds more than %s of text. Preprocess it, with `ballast preprocess`.",
                      Quoted(path.string()), FormatBytes(kMaxUnpreparedBytes)));
}

absl::Status BinaryFile(const std::filesystem::path& path) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is binary, or compressed with other than gzip, Zstandard or bzip2. Unpack it, or save it "
      "as UTF-8 text.",
      Quoted(path.string())));
}

absl::Status ForEachDocument(std::string_view lines, const std::string& key, CorpusPlace place,
                             absl::FunctionRef<absl::Status(std::string_view)> visit) {
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    if (!absl::StripAsciiWhitespace(line).empty()) {
      const absl::StatusOr<std::string> text = TextOfJsonLine(line, key);
      const absl::Status status = text.ok() ? visit(*text) : text.status();
      if (!status.ok()) return place.Error(status.message());
    }
    ++place.line;
  }
  return absl::OkStatus();
}

absl::Status EncodeText(std::string_view text, const formats::Tokenizer& tokenizer,
                        CorpusPlace place, std::vector<int32_t>& ids) {
  const absl::Status status = tokenizer.Encode(text, ids);
  if (status.ok()) return absl::OkStatus();
  int64_t lines_before = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if (std::vector<int32_t> unused; !tokenizer.Encode(line, unused).ok()) {
      place.line += lines_before;
      break;
    }
    ++lines_before;
  }
  return place.Error(status.message());
}

std::optional<Cut> FindCut(std::string_view text, const formats::Tokenizer& tokenizer) {
  if (text.size() <= 2 * kContextBytes) return std::nullopt;
  const size_t last = text.size() - kContextBytes - 1;
  const size_t first = std::max(kContextBytes, last - std::min(last, kCorpusBlockBytes));
  int tried = 0;
  for (size_t at = last; at > first && tried < kMaxPlacesTried; --at) {
    // Only the end of a word or the start of a line is tried. No pre-tokenizer's pattern carries
    // state across such a place.
    const bool space = absl::ascii_isspace(text[at]);
    if (space ? absl::ascii_isspace(text[at - 1]) : text[at - 1] != '\n') continue;
    ++tried;
    if (KeepsIds(text, {at, at}, tokenizer)) return Cut{at, at};
    if (text[at] == ' ' && KeepsIds(text, {at, at + 1}, tokenizer)) return Cut{at, at + 1};
  }
  if (text.size() < kMaxUncutBytes) return std::nullopt;
  const size_t at = CharacterAround(text, last);
  return Cut{at, at};
}

absl::Status NoEndOfDocument() {
  return absl::InvalidArgumentError(
      "The tokenizer has no end-of-document token. Name one with --eod-id.");
}

}  // namespace ballast::data
