#include "formats/tokens.h"

#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::formats {

absl::StatusOr<std::unique_ptr<Tokens>> OpenTokens(const std::filesystem::path& path,
                                                   const v1::TokenizerPatch& tokenizer) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    const bool indexed = path.extension() == ".bin" || path.extension() == ".idx";
    return indexed ? OpenIndexedTokens(fs::path(path).replace_extension().string())
                   : OpenTextTokens(path, tokenizer);
  }
  const std::string prefix = path.string();
  if (fs::exists(prefix + ".idx", error) || fs::exists(prefix + ".bin", error)) {
    return OpenIndexedTokens(prefix);
  }
  if (fs::exists(path, error)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is not a file. Give --data-path a file, or the prefix of a .bin/.idx pair.",
        Quoted(prefix)));
  }
  if (error) {
    return absl::NotFoundError(absl::StrFormat("Cannot look at %s: %s. Check --data-path.",
                                               Quoted(prefix), error.message()));
  }
  return absl::NotFoundError(absl::StrFormat(
      "%s does not exist, as a file or as the prefix of a .bin/.idx pair. Check --data-path.",
      Quoted(prefix)));
}

}  // namespace ballast::formats
