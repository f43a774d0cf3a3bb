#include "formats/tokenizer/tokenizer.h"

namespace ballast::formats {
absl::StatusOr<std::unique_ptr<Tokenizer>> OpenTokenizer(const v1::TokenizerPatch&) {
  return absl::UnimplementedError("tokenizer");
}
absl::StatusOr<v1::TokenizerPatch> FindTokenizer(const std::filesystem::path&) {
  return absl::NotFoundError("tokenizer");
}
absl::Status SaveTokenizer(const v1::TokenizerPatch&, const std::filesystem::path&) {
  return absl::OkStatus();
}
}  // namespace ballast::formats
