#include "formats/checkpoint/adapter_source.h"

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/reader.h"
#include "formats/megatron/folder.h"
#include "plan/model_flags.h"

namespace ballast::checkpoint {

absl::StatusOr<AdapterSource> AdapterSource::Open(const std::filesystem::path& path) {
  AdapterSource source{path};
  if (std::error_code ignored;
      std::filesystem::exists(path / hugging_face::kAdapterConfigName, ignored)) {
    ABSL_ASSIGN_OR_RETURN(source.peft, hugging_face::PeftFolder::Open(path));
    source.flags = source.peft->Flags();
    return source;
  }
  ABSL_ASSIGN_OR_RETURN(const auto candidates, CheckpointsAt(path));
  source.folder = candidates.front();
  if (!megatron::IsCheckpoint(source.folder)) {
    ABSL_ASSIGN_OR_RETURN(source.manifest, ReadManifest(source.folder));
  }
  if (!source.manifest || !HoldsAdapters(*source.manifest)) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s holds a whole model, and no adapters. Give it to --load.",
                        Quoted(source.folder.string())));
  }
  for (const Flag& flag : plan::FlagsWithRole({v1::FlagOptions::ROLE_ADAPTER}))
    flag.Copy(source.manifest->args(), source.flags);
  return source;
}

absl::StatusOr<std::filesystem::path> AdapterSource::FindBase() const {
  if (manifest && !manifest->base().empty()) return FindKept(folder, manifest->base());
  if (manifest) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "The adapters in %s were trained on random weights, which only a resume of that job draws "
        "again. Train them with --load.",
        Quoted(folder.string())));
  }
  const std::string& named = peft->config().base;
  std::error_code ignored;
  for (const std::filesystem::path& from : {folder, Resolved(folder).parent_path()}) {
    if (!named.empty() && std::filesystem::is_directory(from / named, ignored))
      return Resolved(from / named);
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "The base model of %s is %s, which is no folder here. Name the base's folder as the model, "
      "and give this one to --lora-load.",
      Quoted(folder.string()), Quoted(named)));
}

absl::StatusOr<hugging_face::TensorReader> AdapterSource::ReaderFor(const layout::ModelShape& shape,
                                                                    std::string_view array) const {
  if (peft) return peft->ReaderFor(shape);
  if (manifest->parameters() != layout::CountParameters(shape)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "The adapters in %s are for a model of %s, and this one has %s. Use their own base.",
        Quoted(folder.string()), Plural(manifest->parameters(), "parameter"),
        FormatCount(layout::CountParameters(shape))));
  }
  ABSL_ASSIGN_OR_RETURN(Reader reader, Reader::Open(folder));
  return std::bind_front(&Reader::Read, std::make_shared<Reader>(std::move(reader)), array);
}

}  // namespace ballast::checkpoint
