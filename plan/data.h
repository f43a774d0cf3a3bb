#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "ballast/v1/plan.pb.h"
#include "layout/data_split.h"

// What the data and tokenizer flags mean. Nothing here reads a file.
namespace ballast {

// The most paths that one flag may list.
inline constexpr size_t kMaxDataSources = 1024;

// The flags that give one split its own data, indexed by `layout::Split`.
inline constexpr std::array<const char*, 3> kSplitPathFlags = {"train-data-path", "valid-data-path",
                                                               "test-data-path"};

// One dataset of a blend.
struct DataSource {
  std::string flag;  // The flag that lists it, without dashes in front.
  std::string path;
  std::optional<double> weight;        // If it is unset, the weight is the number of samples.
  std::optional<layout::Split> split;  // The split that gets all of it. If unset, --split cuts it.
};

// How records become conversations, and those become text.
struct ChatConfig {
  std::string template_file;
  std::string prompt_type;
  // Without those two, a template that came with the loaded model goes before the tokenizer's.
  std::string loaded_template;
  std::optional<bool> enable_thinking;
  std::string date;  // YYYY-MM-DD, or empty for today.
  std::string map_keys;
};

// All that is needed to open a job's data.
struct DataConfig {
  std::vector<DataSource> sources;
  layout::SplitShares split_shares{};
  bool mock = false;  // Random token ids take the place of `sources`.
  int64_t seed = 0;
  int64_t seq_length = 0;
  v1::TokenizerPatch tokenizer;
  bool shuffles_samples = true;
  bool shuffles_documents = false;
  bool checks_whole_index = false;  // Otherwise an index is checked only where it is read.

  std::optional<ChatConfig> chat;  // It is set for conversations, as are the three below.
  bool pairs = false;
  bool packs = false;
  bool ends_samples_at_eod = false;  // It applies to rows that MindSpeed-LLM's --pack has filled.
};

// The samples that --num-epochs stands for.
inline int64_t SamplesInEpochs(double epochs, int64_t epoch_samples) {
  return std::llround(std::clamp(epochs * static_cast<double>(epoch_samples), 1.0, 0x1p61));
}

// Whether a data flag's values have the form "WEIGHT PATH WEIGHT PATH ...".
bool HasWeights(std::span<const std::string> words);

// The sources of --data-path or, if it is empty, those of the three `kSplitPathFlags`.
absl::StatusOr<std::vector<DataSource>> DataSourcesOf(const v1::Args& args);

namespace plan {

// The tokenizer that the flags name. Its vocabulary size is --vocab-size, which may be unset yet.
v1::TokenizerPatch TokenizerOf(const v1::Args& args);

// A sentence for each source that has changed since a checkpoint took its fingerprint.
std::vector<std::string> DataChanges(
    const google::protobuf::RepeatedPtrField<v1::DataFingerprint>& now,
    const v1::CheckpointManifest& checkpoint);

// Makes the flags name that tokenizer's type and files.
void SetTokenizerFiles(const v1::TokenizerPatch& tokenizer, v1::Args& args);

ChatConfig ChatConfigOf(const v1::Args& args);

// `args` must have their defaults filled in.
absl::StatusOr<DataConfig> DataConfigOf(const v1::Args& args, const v1::TokenizerPatch& tokenizer);

}  // namespace plan
}  // namespace ballast
