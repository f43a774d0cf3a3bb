#include "formats/checkpoint/kept_model.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/assets.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/output_file.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/config.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/hugging_face/peft_folder.h"
#include "formats/megatron/folder.h"
#include "formats/tokenizer/copy.h"
#include "formats/tokenizer/tokenizer.h"
#include "layout/random_key.h"

namespace ballast::checkpoint {

namespace {

namespace fs = std::filesystem;

bool IsCheckpoint(const fs::path& model) {
  std::error_code ignored;
  return fs::exists(model / kManifestName, ignored);
}

// A folder's config, and its weights' files.
struct FolderFiles {
  std::string config_name;
  std::vector<fs::path> weights;
};

absl::StatusOr<FolderFiles> FilesOf(const fs::path& folder) {
  if (hugging_face::IsAdapterFolder(folder))
    return FolderFiles{std::string(hugging_face::kAdapterConfigName),
                       {folder / hugging_face::kAdapterWeightsName}};
  ABSL_ASSIGN_OR_RETURN(const auto files, hugging_face::SafetensorsFiles::Open(folder));
  return FolderFiles{std::string(hugging_face::kConfigName), files.files()};
}

// The files of a checkpoint of Megatron's that its weights need, relative to it.
absl::StatusOr<std::vector<fs::path>> MegatronModelFiles(const fs::path& model) {
  ABSL_ASSIGN_OR_RETURN(std::vector<fs::path> files, megatron::FilesOf(model));
  std::erase_if(files, [](const fs::path& file) {
    return file.filename() == megatron::kDistributedStateName;
  });
  return files;
}

// Calls `visit` for so many blocks of a file, spread evenly, or for all if it has fewer.
absl::Status ForBlocks(const fs::path& path, int64_t block_bytes, int64_t most,
                       absl::FunctionRef<absl::Status(std::string_view)> visit) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const int64_t size = file.valid() ? lseek(file.get(), 0, SEEK_END) : -1;
  if (size < 0) return formats::FileError(path, errno);
  const int64_t all = layout::CeilDiv(size, block_bytes);
  std::string block;
  for (int64_t i = 0, count = std::min(all, most); i < count; ++i) {
    const int64_t offset = i * (all - 1) / std::max<int64_t>(1, count - 1) * block_bytes;
    block.resize(std::min(block_bytes, size - offset));
    ABSL_RETURN_IF_ERROR(
        safetensors::ReadAt(file, path, offset, std::as_writable_bytes(std::span(block))));
    ABSL_RETURN_IF_ERROR(visit(block));
  }
  return absl::OkStatus();
}

absl::Status LinkOrCopy(const fs::path& from, const fs::path& to,
                        const std::function<void()>& on_progress) {
  if (linkat(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), AT_SYMLINK_FOLLOW) == 0)
    return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(formats::OutputFile copy, formats::OutputFile::Create(to));
  ABSL_RETURN_IF_ERROR(ForBlocks(from, 4 << 20, INT64_MAX, [&](std::string_view block) {
    on_progress();
    return copy.Write(block);
  }));
  return copy.Sync();
}

absl::Status LinkOrCopyMegatrons(const fs::path& model, const fs::path& folder,
                                 const std::function<void()>& on_progress) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> files, MegatronModelFiles(model));
  for (const fs::path& file : files) {
    std::error_code ignored;  // The link fails in its turn.
    fs::create_directory((folder / file).parent_path(), ignored);
    ABSL_RETURN_IF_ERROR(LinkOrCopy(model / file, folder / file, on_progress));
    ABSL_RETURN_IF_ERROR(formats::SyncFolder((folder / file).parent_path()));
  }
  return formats::SyncFolder(folder);
}

}  // namespace

absl::StatusOr<std::string> KeptName(std::string_view role, const fs::path& model) {
  layout::RandomKey hash;
  if (IsCheckpoint(model)) {
    ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest manifest, ReadManifest(model));
    return absl::StrCat(role, "-", DigestText(hash.With(manifest.weights_digest()).value));
  }
  const auto add = [&hash](std::string_view bytes) {
    hash = hash.With(bytes.size()).With(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
    return absl::OkStatus();
  };
  if (megatron::IsCheckpoint(model)) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> files, MegatronModelFiles(model));
    for (const fs::path& file : files)
      ABSL_RETURN_IF_ERROR(ForBlocks(model / file, 64 << 10, 64, add));
    return absl::StrCat(role, "-", DigestText(hash.value));
  }
  ABSL_ASSIGN_OR_RETURN(const FolderFiles files, FilesOf(model));
  ABSL_ASSIGN_OR_RETURN(
      const std::string config,
      formats::ReadTextFile(model / files.config_name, formats::kMaxNamedFileBytes));
  ABSL_RETURN_IF_ERROR(add(config));
  for (const fs::path& file : files.weights)
    ABSL_RETURN_IF_ERROR(ForBlocks(file, 64 << 10, 64, add));
  return absl::StrCat(role, "-", DigestText(hash.value));
}

absl::Status LinkOrCopyModel(const fs::path& model, const fs::path& folder,
                             const std::function<void()>& on_progress) {
  if (megatron::IsCheckpoint(model)) return LinkOrCopyMegatrons(model, folder, on_progress);
  formats::NamedFiles small;
  std::vector<fs::path> weights;
  if (IsCheckpoint(model)) {
    ABSL_ASSIGN_OR_RETURN(v1::CheckpointManifest manifest, ReadManifest(model));
    ABSL_ASSIGN_OR_RETURN(small, ReadAssets(model, manifest));
    manifest.clear_optimizer_files();
    small[kManifestName] = ManifestText(manifest);
    for (const auto& file : manifest.files()) weights.push_back(model / file.name());
    if (manifest.has_index()) weights.push_back(model / manifest.index().name());
  } else {
    ABSL_ASSIGN_OR_RETURN(const FolderFiles files, FilesOf(model));
    weights = files.weights;
    if (const auto tokenizer = formats::FindTokenizer(model); tokenizer.ok()) {
      ABSL_ASSIGN_OR_RETURN(small, formats::CopyTokenizer(*tokenizer));
    }
    for (const std::string_view name :
         {std::string_view(files.config_name), hugging_face::kGenerationConfigName,
          hugging_face::kIndexName})
      ABSL_RETURN_IF_ERROR(formats::AddIfPresent(model / name, std::string(name), small));
  }
  for (const fs::path& file : weights)
    ABSL_RETURN_IF_ERROR(LinkOrCopy(file, folder / file.filename(), on_progress));
  ABSL_RETURN_IF_ERROR(formats::WriteNamedFiles(small, folder));
  return formats::SyncFolder(folder);
}

absl::StatusOr<fs::path> FindKept(const fs::path& checkpoint, const std::string& name) {
  if (name.empty()) return fs::path();
  fs::path folder = Resolved(checkpoint).parent_path() / name;
  const absl::StatusOr<std::string> found = KeptName(name.substr(0, name.find('-')), folder);
  if (found.ok() && *found == name) return folder;
  if (absl::IsUnavailable(found.status())) return found.status();
  std::error_code ignored;
  return absl::FailedPreconditionError(
      absl::StrFormat("%s needs the frozen model %s, which %s. Restore that folder, or copy there "
                      "the model that the run began with.",
                      Quoted(checkpoint.string()), Quoted(folder.string()),
                      fs::exists(folder, ignored) ? "has changed" : "is missing"));
}

}  // namespace ballast::checkpoint
