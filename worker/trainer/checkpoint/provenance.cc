#include "worker/trainer/checkpoint/provenance.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/checkpoint/assets.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/tokenizer/copy.h"
#include "formats/tokenizer/files.h"

namespace ballast::checkpoint {

absl::StatusOr<v1::TokenizerPatch> TokenizerAfterLoad(const v1::TokenizerPatch& planned,
                                                      const std::filesystem::path& checkpoint,
                                                      const v1::CheckpointManifest& manifest) {
  if (!formats::HasFiles(planned)) return planned;
  if (absl::IsNotFound(formats::LocateTokenizer(planned).status())) {
    return formats::WithCopyAt(checkpoint / kTokenizerFolder, planned).value_or(planned);
  }
  ABSL_RETURN_IF_ERROR(CheckSameTokenizer(planned, checkpoint, manifest));
  return planned;
}

absl::StatusOr<formats::NamedFiles> CollectAssets(const v1::TokenizerPatch& tokenizer,
                                                  const std::filesystem::path& origin) {
  formats::NamedFiles assets;
  const auto add = [&assets](const char* folder, absl::StatusOr<formats::NamedFiles> files) {
    // Indexed data needs no tokenizer, so a job may run where that is missing.
    if (!files.ok()) return absl::IsNotFound(files.status()) ? absl::OkStatus() : files.status();
    for (auto& [name, bytes] : *files) assets[absl::StrCat(folder, "/", name)] = std::move(bytes);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(add(kTokenizerFolder, formats::CopyTokenizer(tokenizer)));
  if (hugging_face::IsModelFolder(origin)) {
    ABSL_RETURN_IF_ERROR(add(kOriginFolder, hugging_face::CopyConfigs(origin)));
  }
  return assets;
}

std::vector<std::string> WithStart(std::vector<std::string> earlier, const std::string& start) {
  constexpr size_t kMaxStarts = 16;
  if (!start.empty() && std::ranges::count(earlier, start) == 0) earlier.push_back(start);
  if (earlier.size() > kMaxStarts) earlier.erase(earlier.begin() + 1);
  return earlier;
}

}  // namespace ballast::checkpoint
