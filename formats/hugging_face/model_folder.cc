#include "formats/hugging_face/model_folder.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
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
  // The path must be absolute, since checkpoints record it and are opened from anywhere.
  std::error_code ignored;
  const auto tokenizer = formats::FindTokenizer(std::filesystem::absolute(folder, ignored));
  if (absl::IsNotFound(tokenizer.status())) {
    SetNoTokenizer(weights->description().end_tokens, model.flags);
    return model;
  }
  ABSL_RETURN_IF_ERROR(tokenizer.status());
  plan::SetTokenizerFiles(*tokenizer, model.flags);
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
