#include "formats/hugging_face/model_folder.h"

#include "absl/status/status_macros.h"
#include "formats/hugging_face/folder_weights.h"
#include "formats/tokenizer/tokenizer.h"

namespace ballast::hugging_face {
namespace {

void SetTokenizer(const v1::TokenizerPatch& tokenizer, v1::Args& args) {
  args.set_tokenizer_type(tokenizer.type());
  if (tokenizer.type() == "GPT2BPETokenizer") {
    args.set_vocab_file(tokenizer.path());
    args.set_merge_file(tokenizer.merges_path());
  } else {
    args.set_tokenizer_model(tokenizer.path());
  }
}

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

absl::StatusOr<v1::Args> ReadModelFlags(const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const auto weights, FolderWeights::Check(folder));
  v1::Args args = JobFlagsOf(weights->description().model);
  // The path must be absolute, since checkpoints record it and are opened from anywhere.
  std::error_code ignored;
  const auto tokenizer = formats::FindTokenizer(std::filesystem::absolute(folder, ignored));
  if (absl::IsNotFound(tokenizer.status())) {
    SetNoTokenizer(weights->description().end_tokens, args);
    return args;
  }
  ABSL_RETURN_IF_ERROR(tokenizer.status());
  SetTokenizer(*tokenizer, args);
  return args;
}

absl::StatusOr<std::unique_ptr<Weights>> Weights::Open(const std::filesystem::path& folder) {
  return FolderWeights::Check(folder);
}

}  // namespace ballast::hugging_face
