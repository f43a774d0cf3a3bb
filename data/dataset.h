#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "data/blend.h"
#include "data/tokens.h"
#include "layout/random_key.h"

namespace ballast::data {

// A job's samples. The n-th sample of a split depends on the data, the seed and n alone.
class Dataset {
 public:
  // `args` are resolved ones. The first million ids are checked against the vocabulary here, and
  // the rest as they are read.
  static absl::StatusOr<Dataset> Open(const v1::Args& args, const v1::TokenizerPatch& tokenizer);

  int64_t TokensIn(layout::Split split) const;
  // Three numbers for each source, in the order of `DataSourcesOf`.
  std::vector<int64_t> SplitTokensBySource() const;
  int64_t ResidentBytes() const { return resident_bytes_; }
  // Whether the split has sources, and each of them a sample.
  bool HasSamples(layout::Split split) const { return mixes_[split].blend.has_value(); }

  // `ids` holds seq-length + 1 tokens.
  absl::Status ReadSample(layout::Split split, int64_t n, std::span<int64_t> ids) const;

 private:
  struct Source {
    std::string path;
    std::optional<double> weight;
    std::unique_ptr<Tokens> tokens;
    std::array<layout::Range, 3> splits;
  };
  struct Mix {
    std::vector<size_t> sources;
    std::optional<Blend> blend;
  };

  Dataset() = default;
  void PlanBlend(layout::Split split);
  absl::Status CheckStart(const Source& source, int64_t tokens) const;
  absl::Status Read(const Source& source, int64_t first, std::span<int64_t> ids) const;

  std::vector<Source> sources_;
  std::array<Mix, 3> mixes_;  // By split.
  layout::RandomKey key_;
  int64_t length_ = 0;
  int64_t vocabulary_ = 0;
  int64_t resident_bytes_ = 0;
};

}  // namespace ballast::data
