#include "formats/checkpoint/assets.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/text_file.h"
#include "formats/tokenizer/copy.h"
#include "formats/tokenizer/files.h"
#include "plan/data.h"
#include "plan/model_flags.h"

namespace ballast::checkpoint {
namespace {

bool HasAssetsIn(const char* folder, const v1::CheckpointManifest& manifest) {
  return std::ranges::any_of(manifest.assets(),
                             [prefix = absl::StrCat(folder, "/")](const auto& asset) {
                               return asset.name().starts_with(prefix);
                             });
}

}  // namespace

v1::CheckpointManifest::Asset DescribeAsset(const std::string& name, std::string_view bytes) {
  v1::CheckpointManifest::Asset asset;
  asset.set_name(name);
  asset.set_bytes(std::ssize(bytes));
  asset.set_crc32c(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
  return asset;
}

absl::StatusOr<std::string> ReadAsset(const std::filesystem::path& checkpoint,
                                      const v1::CheckpointManifest::Asset& asset) {
  const std::filesystem::path file = checkpoint / asset.name();
  struct stat info{};
  if (stat(file.c_str(), &info) != 0) {
    const int error = errno;
    std::error_code ignored;
    return error == ENOENT && std::filesystem::exists(checkpoint, ignored)
               ? Damaged(file, "is missing")
               : ReadError(file, error);
  }
  if (S_ISREG(info.st_mode) && info.st_size == asset.bytes()) {
    ABSL_ASSIGN_OR_RETURN(std::string bytes, formats::ReadBytes(file, asset.bytes()));
    if (DescribeAsset("", bytes).crc32c() == asset.crc32c()) return bytes;
  }
  // A text is still whole with other line ends or in UTF-16, as after a copy through Windows.
  if (S_ISREG(info.st_mode) && formats::IsTextName(asset.name())) {
    absl::StatusOr<std::string> text = formats::ReadTextFile(file, formats::kMaxNamedFileBytes);
    if (text.ok() && DescribeAsset("", *text).crc32c() == asset.crc32c()) return text;
  }
  if (info.st_size == asset.bytes()) return Damaged(file, "fails its checksum");
  return Damaged(file, absl::StrFormat("has %d bytes instead of %d", info.st_size, asset.bytes()));
}

absl::StatusOr<formats::NamedFiles> ReadAssets(const std::filesystem::path& checkpoint,
                                               const v1::CheckpointManifest& manifest) {
  formats::NamedFiles files;
  for (const v1::CheckpointManifest::Asset& asset : manifest.assets()) {
    ABSL_ASSIGN_OR_RETURN(files[asset.name()], ReadAsset(checkpoint, asset));
  }
  return files;
}

absl::StatusOr<v1::TokenizerPatch> TokenizerOf(const std::filesystem::path& checkpoint,
                                               const v1::CheckpointManifest& manifest) {
  v1::TokenizerPatch named = plan::TokenizerOf(manifest.args());
  if (!HasAssetsIn(kTokenizerFolder, manifest)) return named;
  return formats::WithCopyAt(checkpoint / kTokenizerFolder, named);
}

absl::StatusOr<v1::Args> ModelFlagsOf(const std::filesystem::path& checkpoint,
                                      const v1::CheckpointManifest& manifest) {
  v1::Args flags = plan::ModelFlagsOf(manifest.args());
  ABSL_ASSIGN_OR_RETURN(const v1::TokenizerPatch tokenizer, TokenizerOf(checkpoint, manifest));
  if (formats::HasFiles(tokenizer)) plan::SetTokenizerFiles(tokenizer, flags);
  return flags;
}

std::filesystem::path OriginOf(const std::filesystem::path& checkpoint,
                               const v1::CheckpointManifest& manifest) {
  // Release 0.1.0 wrote neither an index nor assets.
  if (!manifest.has_index()) return manifest.args().load();
  return HasAssetsIn(kOriginFolder, manifest) ? checkpoint / kOriginFolder : "";
}

absl::Status CheckSameTokenizer(const v1::TokenizerPatch& tokenizer,
                                const std::filesystem::path& checkpoint,
                                const v1::CheckpointManifest& manifest) {
  ABSL_ASSIGN_OR_RETURN(const v1::TokenizerPatch saved, TokenizerOf(checkpoint, manifest));
  if (!formats::HasFiles(tokenizer) || !formats::LocateTokenizer(saved).ok())
    return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string difference,
                        formats::TokenizerDifference(tokenizer, saved));
  if (difference.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "The tokenizer %s is not the one that the checkpoint was trained with: %s. Use %s.",
      Quoted(tokenizer.path()), difference, Quoted(saved.path())));
}

}  // namespace ballast::checkpoint
