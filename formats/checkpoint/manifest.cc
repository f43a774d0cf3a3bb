#include "formats/checkpoint/manifest.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "google/protobuf/json/json.h"
#include "nlohmann/json.hpp"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxManifestBytes = 256 << 20;
constexpr std::string_view kChecksumKey = R"("manifest_crc32c": ")";
constexpr std::string_view kBlankChecksum = "00000000";

// Writes the correct checksum into the text. Returns "" if the text has no checksum field.
std::string WithChecksum(std::string text) {
  const size_t key = text.rfind(kChecksumKey);
  if (key == std::string::npos) return "";
  const size_t digits = key + kChecksumKey.size();
  text.replace(digits, kBlankChecksum.size(), kBlankChecksum);
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(text));
  return text.replace(digits, kBlankChecksum.size(), absl::StrFormat("%08x", checksum));
}

bool IsValidManifest(const v1::CheckpointManifest& manifest) {
  for (const auto* files : {&manifest.files(), &manifest.optimizer_files()}) {
    for (const v1::CheckpointManifest::File& file : *files) {
      if (!file.name().ends_with(".safetensors") ||
          file.name().find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
        return false;
      }
    }
  }
  const auto stays_inside = [](const v1::CheckpointManifest::Asset& asset) {
    return !asset.name().starts_with('/') && !absl::StrContains("/" + asset.name() + "/", "/../") &&
           !absl::StrContains(asset.name(), '\0');
  };
  if (!std::ranges::all_of(manifest.assets(), stays_inside) || !stays_inside(manifest.index()))
    return false;
  for (const std::string& name : {manifest.base(), manifest.reference()}) {
    if (name.find_first_not_of("-0123456789abcdefghijklmnopqrstuvwxyz") != std::string::npos)
      return false;
  }
  const v1::TrainingProgress& progress = manifest.progress();
  return !manifest.files().empty() && progress.iteration() >= 0 &&
         progress.consumed_samples() >= 0 && manifest.args().global_batch_size() > 0;
}

}  // namespace

absl::Status Damaged(const fs::path& file, std::string_view what) {
  return absl::DataLossError(absl::StrCat(Quoted(file.string()), " ", what, "."));
}

absl::Status ReadError(const fs::path& file, int error) {
  if (error != ENOENT) return formats::FileError(file, error);
  if (std::error_code ignored; fs::exists(file.parent_path(), ignored))
    return Damaged(file, "is missing");
  return absl::UnavailableError(
      absl::StrCat(Quoted(file.parent_path().string()), " has gone. Check the storage."));
}

std::string DigestText(uint64_t digest) { return absl::StrFormat("%016x", digest); }

// An earlier release would ignore these flags, and so take the checkpoint for another model's.
static bool NeedsFormat4(const v1::Args& args) {
  return args.optimizer() == "muon" || args.has_window_size() || args.mtp_num_layers() > 0 ||
         args.softmax_type() != "vanilla" || args.attention_output_gate() || args.post_norm() ||
         args.apply_layernorm_1p() || args.has_query_pre_attn_scalar() ||
         args.has_attn_logit_softcapping() || args.geglu() || args.gelu_tanh() ||
         args.quick_geglu() || args.squared_relu() || args.has_activation_func_clamp_value() ||
         args.glu_linear_offset() != 0 || args.no_yarn_correction_range_round_to_int() ||
         args.rope_scaling_type() == "linear";
}

std::string ManifestText(v1::CheckpointManifest manifest) {
  manifest.set_format_version(manifest.args().tensor_model_parallel_size() > 1 ? 2 : 1);
  if (HoldsAdapters(manifest)) manifest.set_format_version(3);
  if (NeedsFormat4(manifest.args())) manifest.set_format_version(4);
  manifest.set_manifest_crc32c(kBlankChecksum);
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.add_whitespace = true;
  std::string text;
  // Only a message with an `Any` in it can fail.
  google::protobuf::json::MessageToJsonString(manifest, &text, options).IgnoreError();
  return WithChecksum(std::move(text));
}

absl::StatusOr<v1::CheckpointManifest> ReadManifest(const fs::path& checkpoint) {
  const fs::path file = checkpoint / kManifestName;
  if (access(file.c_str(), R_OK) != 0) return ReadError(file, errno);
  // Reading a named pipe would wait for ever.
  if (std::error_code ignored; fs::is_other(file, ignored)) {
    return absl::FailedPreconditionError(
        absl::StrCat(Quoted(file.string()), " is not a regular file. Restore it."));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, formats::ReadTextFile(file, kMaxManifestBytes));
  if (text.empty() || WithChecksum(text) != text) return Damaged(file, "fails its checksum");

  const nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (const auto version = json.find("format_version");
      version != json.end() && version->is_number() && *version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has checkpoint format %s, and this Ballast reads up to %d. Upgrade Ballast.",
        Quoted(checkpoint.string()), version->dump(), kFormatVersion));
  }
  // A later release may add flags without raising the format version.
  google::protobuf::json::ParseOptions options;
  options.ignore_unknown_fields = true;
  v1::CheckpointManifest manifest;
  if (!google::protobuf::json::JsonStringToMessage(text, &manifest, options).ok() ||
      !IsValidManifest(manifest)) {
    return Damaged(file, "is not a manifest");
  }
  return manifest;
}

}  // namespace ballast::checkpoint
