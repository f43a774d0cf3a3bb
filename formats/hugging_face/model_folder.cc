#include "formats/hugging_face/model_folder.h"

namespace ballast::hugging_face {
bool IsModelFolder(const std::filesystem::path&) { return false; }
absl::StatusOr<v1::Args> ReadModelFlags(const std::filesystem::path&) {
  return absl::UnimplementedError("folder");
}
absl::StatusOr<std::unique_ptr<Weights>> Weights::Open(const std::filesystem::path&) {
  return absl::UnimplementedError("folder");
}
}  // namespace ballast::hugging_face
