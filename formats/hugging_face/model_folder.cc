#include "formats/hugging_face/model_folder.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/folder_weights.h"
#include "formats/tokenizer/tokenizer.h"
#include "plan/data.h"

namespace ballast::hugging_face {
namespace {

void SetNoTokenizer(const std::vector<int64_t>& end_tokens, v1::Args& args) {
  args.set_tokenizer_type("NullTokenizer");
  args.set_vocab_size(args.padded_vocab_size());
  if (!end_tokens.empty() && end_tokens.front() >= 0 && end_tokens.front() < args.vocab_size()) {
    args.set_eod_id(static_cast<int32_t>(end_tokens.front()));
  }
}

absl::Status SetTokenizer(const std::filesystem::path& folder,
                          const std::vector<int64_t>& end_tokens, v1::Args& args) {
  // The path must be absolute, since checkpoints record it and are opened from anywhere.
  std::error_code ignored;
  const auto tokenizer = formats::FindTokenizer(std::filesystem::absolute(folder, ignored));
  if (absl::IsNotFound(tokenizer.status())) {
    SetNoTokenizer(end_tokens, args);
    return absl::OkStatus();
  }
  if (tokenizer.ok()) plan::SetTokenizerFiles(*tokenizer, args);
  return tokenizer.status();
}

}  // namespace

bool IsModelFolder(const std::filesystem::path& folder) {
  std::error_code ignored;
  return !folder.empty() && std::filesystem::exists(folder / kConfigName, ignored);
}

absl::StatusOr<FolderModel> ReadModel(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const auto weights, FolderWeights::Check(folder));
  ABSL_RETURN_IF_ERROR(weights->UntieIfHeadDiffers());
  FolderModel model{JobFlagsOf(weights->description().model), weights->is_bf16()};
  model.flags.MergeFrom(weights->description().dropout);
  for (const std::string& warning : weights->Warnings()) {
    model.warnings.push_back(absl::StrCat(Quoted(folder.string()), ": ", warning));
  }
  ABSL_RETURN_IF_ERROR(SetTokenizer(folder, weights->description().end_tokens, model.flags));
  return model;
}

bool HasWeights(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.ends_with(".safetensors") || name.starts_with("pytorch_model")) return true;
  }
  return false;
}

bool IsModelConfig(const std::filesystem::path& file) {
  std::error_code ignored;
  if (!absl::EqualsIgnoreCase(file.extension().string(), ".json") ||
      !std::filesystem::is_regular_file(file, ignored)) {
    return false;
  }
  if (const absl::StatusOr<Config> config = Config::ReadFile(file); config.ok())
    return config->Has("model_type") || config->Has("architectures");
  // A damaged one should get the error of a config.json, and not that of a job file.
  constexpr int64_t kMaxBytes = 1 << 20;
  return absl::StrContains(formats::ReadTextFile(file, kMaxBytes).value_or(""), "\"model_type\"");
}

absl::StatusOr<FolderModel> ReadArchitecture(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(Config config, Config::ReadFile(file));
  // It says how the weights are stored, and none is read.
  config.Erase("quantization_config");
  const std::string type = config.Shown(config.Has("dtype") ? "dtype" : "torch_dtype");
  ABSL_ASSIGN_OR_RETURN(const Description description, Describe(std::move(config)));
  FolderModel model{JobFlagsOf(description.model), absl::StrContains(type, "float16")};
  model.flags.MergeFrom(description.dropout);
  for (const std::string& warning : description.warnings)
    model.warnings.push_back(absl::StrCat(Quoted(file.string()), ": ", warning));
  std::error_code ignored;
  ABSL_RETURN_IF_ERROR(SetTokenizer(std::filesystem::absolute(file, ignored).parent_path(),
                                    description.end_tokens, model.flags));
  return model;
}

absl::StatusOr<formats::NamedFiles> CopyConfigs(const std::filesystem::path& folder) {
  formats::NamedFiles copy;
  for (const std::string_view name : {kConfigName, kGenerationConfigName}) {
    ABSL_RETURN_IF_ERROR(formats::AddIfPresent(folder / name, std::string(name), copy));
  }
  return copy;
}

std::vector<int64_t> StopTokens(const std::filesystem::path& folder) {
  for (const std::string_view name : {kGenerationConfigName, kConfigName}) {
    absl::StatusOr<Config> config = Config::ReadFile(folder / name);
    if (config.ok() && config->Has("eos_token_id")) return config->Integers("eos_token_id");
  }
  return {};
}

absl::StatusOr<std::unique_ptr<Weights>> Weights::Open(const std::filesystem::path& folder) {
  return FolderWeights::Check(folder);
}

}  // namespace ballast::hugging_face
