#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "data/blend.h"
#include "data/tokens.h"
#include "layout/random_key.h"
#include "plan/data.h"

namespace ballast::data {

// A job's samples. The n-th sample of a split depends on the data, the seed and n alone.
class Dataset {
 public:
  // The first million token ids are checked against the vocabulary here, and the rest as they are
  // read.
  static absl::StatusOr<Dataset> Open(const DataConfig& config);

  int64_t TokensIn(layout::Split split) const;
  // The training, validation and test token counts of each source, in the order of the config.
  std::vector<int64_t> SplitTokensBySource() const;
  // An upper bound on the memory that opening and reading the data take.
  int64_t ResidentBytes() const { return resident_bytes_; }
  // The samples of one pass over all the training data.
  int64_t EpochSamples() const;
  // The most documents that a source of training data has.
  int64_t MostDocuments() const;
  // One for each source of training data.
  std::vector<v1::DataFingerprint> Fingerprints() const;

  // Whether the split has sources, each of which is long enough for one sample.
  bool HasSamples(layout::Split split) const { return blends_[split].blend.has_value(); }

  // Reads the split's n-th sample. `ids` has seq_length + 1 elements: inputs, and the last label.
  absl::Status ReadSample(layout::Split split, int64_t n, std::span<int64_t> ids) const;

 private:
  struct Source {
    std::string path;
    std::optional<double> weight;
    std::unique_ptr<Tokens> tokens;
    std::array<layout::Range, 3> splits;
  };
  struct SplitBlend {
    std::vector<size_t> sources;  // Indices into `sources_`.
    std::optional<Blend> blend;
  };

  Dataset() = default;
  void PlanBlend(layout::Split split);
  absl::Status CheckStart(const Source& source, int64_t tokens) const;
  absl::Status Read(const Source& source, int64_t first, std::span<int64_t> ids) const;

  std::vector<Source> sources_;
  std::array<SplitBlend, 3> blends_;  // Indexed by `layout::Split`.
  layout::RandomKey key_;
  int64_t seq_length_ = 0;
  int64_t vocab_size_ = 0;
  bool shuffles_samples_ = true;
  bool shuffles_documents_ = false;
  int64_t resident_bytes_ = 0;
};

}  // namespace ballast::data
