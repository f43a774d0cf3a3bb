#include "plan/data.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/flags.h"
#include "common/text.h"
#include "plan/semantics.h"

namespace ballast {
namespace {

// Like Python's float(), it allows underscores between digits.
std::optional<double> ParseBlendWeight(const std::string& word) {
  double weight = 0;
  if (!absl::SimpleAtod(absl::StrReplaceAll(word, {{"_", ""}}), &weight) || !std::isfinite(weight))
    return std::nullopt;
  return weight;
}

// Each new source starts as a copy of `prototype`.
absl::Status AddDataSources(const DataSource& prototype, std::span<const std::string> words,
                            std::vector<DataSource>& sources) {
  const auto refuse = [&prototype](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrFormat("--%s %s", prototype.flag, why));
  };
  const size_t stride = HasWeights(words) ? 2 : 1;
  if (words.size() / stride > kMaxDataSources) {
    return refuse(absl::StrFormat("has %d paths, and the limit is %d. Preprocess some together.",
                                  words.size() / stride, kMaxDataSources));
  }
  for (size_t i = 0; i < words.size(); i += stride) {
    DataSource& source = sources.emplace_back(prototype);
    source.path = words[i + stride - 1];
    if (stride == 2) source.weight = ParseBlendWeight(words[i]);
    if (words.size() > 1 && ParseBlendWeight(source.path)) {
      return refuse(absl::StrFormat(
          "has the number %s out of place. Put one weight before each path, or give no weights.",
          Quoted(source.path)));
    }
    if (source.weight.value_or(1) <= 0) {
      return refuse(absl::StrFormat("gives %s the weight %s. Make it above 0, or remove both.",
                                    Quoted(source.path), Quoted(words[i])));
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool HasWeights(std::span<const std::string> words) {
  for (size_t i = 0; i < words.size(); i += 2) {
    if (!ParseBlendWeight(words[i])) return false;
  }
  return words.size() % 2 == 0;
}

absl::StatusOr<std::vector<DataSource>> DataSourcesOf(const v1::Args& args) {
  std::vector<DataSource> sources;
  const auto add = [&sources](const DataSource& prototype, const auto& words) {
    return AddDataSources(prototype, std::vector<std::string>(words.begin(), words.end()), sources);
  };
  ABSL_RETURN_IF_ERROR(add({.flag = "data-path"}, args.data_path()));
  if (!sources.empty()) return sources;
  const std::array lists = {&args.train_data_path(), &args.valid_data_path(),
                            &args.test_data_path()};
  for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
    ABSL_RETURN_IF_ERROR(add({.flag = kSplitPathFlags[split], .split = split}, *lists[split]));
  }
  return sources;
}

namespace plan {

v1::TokenizerPatch TokenizerOf(const v1::Args& args) {
  v1::TokenizerPatch tokenizer;
  tokenizer.set_type(args.tokenizer_type());
  tokenizer.set_vocab_size(args.vocab_size());
  if (args.has_eod_id()) tokenizer.set_end_of_document(args.eod_id());
  if (args.tokenizer_type() == "GPT2BPETokenizer") {
    tokenizer.set_path(args.vocab_file());
    tokenizer.set_merges_path(args.merge_file());
  } else if (args.tokenizer_type() != "ByteTokenizer" && args.tokenizer_type() != "NullTokenizer") {
    tokenizer.set_path(args.has_tokenizer_name_or_path() ? args.tokenizer_name_or_path()
                                                         : args.tokenizer_model());
  }
  tokenizer.set_add_special_tokens(!tokenizer.path().empty() && FollowsMegatron(args) &&
                                   !args.tokenizer_hf_no_include_special_tokens());
  return tokenizer;
}

std::vector<std::string> DataChanges(
    const google::protobuf::RepeatedPtrField<v1::DataFingerprint>& now,
    const v1::CheckpointManifest& checkpoint) {
  std::vector<std::string> changes;
  for (const v1::DataFingerprint& source : now) {
    const auto before =
        std::ranges::find(checkpoint.data(), source.path(), &v1::DataFingerprint::path);
    if (before == checkpoint.data().end() ||
        (before->tokens() == source.tokens() && before->hash() == source.hash()))
      continue;
    changes.push_back(absl::StrFormat(
        "The data %s has changed since the checkpoint: it has %s, and had %s%s. The samples from "
        "here on are not those of the saved run; restore it for an exact resume.",
        Quoted(source.path()), Plural(source.tokens(), "token"), FormatCount(before->tokens()),
        before->tokens() == source.tokens() ? " others" : ""));
  }
  return changes;
}

void SetTokenizerFiles(const v1::TokenizerPatch& tokenizer, v1::Args& args) {
  args.set_tokenizer_type(tokenizer.type());
  args.clear_tokenizer_name_or_path();
  if (tokenizer.type() == "GPT2BPETokenizer") {
    args.set_vocab_file(tokenizer.path());
    args.set_merge_file(tokenizer.merges_path());
  } else {
    args.set_tokenizer_model(tokenizer.path());
  }
}

ChatConfig ChatConfigOf(const v1::Args& args) {
  return {.template_file = args.chat_template(),
          .prompt_type = args.prompt_type(),
          .enable_thinking = ParseSwitch(args.enable_thinking()),
          .date = args.chat_template_date(),
          .map_keys = args.map_keys()};
}

absl::StatusOr<DataConfig> DataConfigOf(const v1::Args& args, const v1::TokenizerPatch& tokenizer) {
  DataConfig config{.mock = args.mock_data(),
                    .seed = args.seed(),
                    .seq_length = args.seq_length(),
                    .tokenizer = tokenizer,
                    .shuffles_samples = !args.no_shuffle(),
                    .shuffles_documents = FollowsMegatron(args) && !args.no_shuffle(),
                    .pairs = args.stage() == "dpo",
                    .packs = args.pack(),
                    .ends_samples_at_eod = args.reset_attention_mask()};
  if (args.has_stage()) config.chat = ChatConfigOf(args);
  ABSL_ASSIGN_OR_RETURN(config.split_shares, layout::ParseSplit(args.split()));
  ABSL_ASSIGN_OR_RETURN(config.sources, DataSourcesOf(args));
  return config;
}

}  // namespace plan
}  // namespace ballast
