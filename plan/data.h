#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "ballast/v1/job.pb.h"
#include "common/text.h"
#include "layout/data_split.h"

// The words of the data flags. It reads no file.
namespace ballast {

inline constexpr size_t kMaxDataSources = 1024;  // Of one flag.
inline constexpr std::array<const char*, 3> kSplitPathFlags = {"train-data-path", "valid-data-path",
                                                               "test-data-path"};

struct DataSource {
  std::string flag;
  std::string path;
  std::optional<double> weight;        // Without one, its number of samples serves.
  std::optional<layout::Split> split;  // The one that gets all of it, or else --split divides it.
};

inline std::optional<double> WeightOf(const std::string& word) {
  double weight = 0;
  if (!absl::SimpleAtod(absl::StrReplaceAll(word, {{"_", ""}}), &weight) || !std::isfinite(weight))
    return std::nullopt;
  return weight;
}

// Whether the words are "WEIGHT PATH WEIGHT PATH ...".
inline bool HasWeights(std::span<const std::string> words) {
  for (size_t i = 0; i < words.size(); i += 2) {
    if (!WeightOf(words[i])) return false;
  }
  return words.size() % 2 == 0;
}

inline absl::Status AddDataSources(const DataSource& kind, std::span<const std::string> words,
                                   std::vector<DataSource>& sources) {
  const auto refuse = [&kind](const std::string& why) {
    return absl::InvalidArgumentError(absl::StrFormat("--%s %s", kind.flag, why));
  };
  const size_t stride = HasWeights(words) ? 2 : 1;
  if (words.size() / stride > kMaxDataSources) {
    return refuse(absl::StrFormat("has %d paths, and the limit is %d. Preprocess some together.",
                                  words.size() / stride, kMaxDataSources));
  }
  for (size_t i = 0; i < words.size(); i += stride) {
    DataSource& source = sources.emplace_back(kind);
    source.path = words[i + stride - 1];
    if (stride == 2) source.weight = WeightOf(words[i]);
    if (words.size() > 1 && WeightOf(source.path)) {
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

// Those of `data-path`, or without it those of the three flags for one split each.
inline absl::StatusOr<std::vector<DataSource>> DataSourcesOf(const v1::Args& args) {
  std::vector<DataSource> sources;
  const auto add = [&sources](const DataSource& kind, const auto& words) {
    return AddDataSources(kind, std::vector<std::string>(words.begin(), words.end()), sources);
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

}  // namespace ballast
