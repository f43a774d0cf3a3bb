#include "data/tokens.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/tokenizer/files.h"

namespace ballast::data {

absl::StatusOr<const formats::Tokenizer*> LazyTokenizer::Get() {
  if (tokenizer_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(tokenizer_, formats::OpenTokenizer(patch_));
  }
  return tokenizer_.get();
}

int64_t LazyTokenizer::ResidentBytes() const {
  constexpr int64_t kBytesPerId = 640;  // Most of that is the parsed JSON.
  return tokenizer_ != nullptr && formats::HasFiles(patch_)
             ? kBytesPerId * tokenizer_->vocabulary_size()
             : 0;
}

absl::StatusOr<std::unique_ptr<Tokens>> OpenTokens(const std::filesystem::path& path,
                                                   LazyTokenizer& tokenizer,
                                                   bool checks_whole_index) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    const bool indexed = path.extension() == ".bin" || path.extension() == ".idx";
    return indexed
               ? OpenIndexedTokens(fs::path(path).replace_extension().string(), checks_whole_index)
               : OpenTextTokens(path, tokenizer);
  }
  const std::string prefix = path.string();
  if (fs::exists(prefix + ".idx", error) || fs::exists(prefix + ".bin", error)) {
    return OpenIndexedTokens(prefix, checks_whole_index);
  }
  if (fs::exists(path, error)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is not a file. Name a file, or the prefix of a .bin/.idx pair.", Quoted(prefix)));
  }
  if (error) {
    return absl::NotFoundError(
        absl::StrFormat("Cannot look at %s: %s. Check the path.", Quoted(prefix), error.message()));
  }
  return absl::NotFoundError(absl::StrFormat(
      "%s does not exist, as a file or as the prefix of a .bin/.idx pair. Check the path.",
      Quoted(prefix)));
}

}  // namespace ballast::data
