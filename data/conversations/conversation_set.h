#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "data/blend.h"
#include "data/conversations/packing.h"
#include "data/conversations/records.h"
#include "layout/random_key.h"
#include "plan/data.h"

namespace ballast::data {

// A tuning job's data. A row is what a batch size counts: one record, or under --pack several. The
// n-th row of a split depends on the data, the seed and n alone.
class ConversationSet {
 public:
  // `config.chat` must be set. It refuses data in which no token would be trained.
  static absl::StatusOr<ConversationSet> Open(const DataConfig& config);

  // The rows of one pass over the split.
  int64_t RowsIn(layout::Split split) const { return splits_[split].rows; }
  // Training goes round its rows, in another order in each epoch, or as its weights blend them. The
  // other splits are read once, in order.
  absl::Status AppendRow(layout::Split split, int64_t n, layout::Samples& samples) const;

  // The tokens of the longest row. It reads every record's length.
  int64_t LongestRow() const;
  int64_t ResidentBytes() const { return resident_bytes_; }
  const Tally& tally() const { return tally_; }
  // One for each source of training data.
  absl::StatusOr<std::vector<v1::DataFingerprint>> Fingerprints() const;

 private:
  struct Source {
    std::string path;
    std::unique_ptr<Records> records;
  };
  // One source's share of a split.
  struct Part {
    size_t source = 0;
    layout::Range records;
    std::optional<double> weight;
    std::optional<Packing> packing;  // Its items count from `records.begin`.

    int64_t rows() const { return packing ? packing->rows() : records.size(); }
    std::vector<int64_t> RecordsOf(int64_t row) const;
  };
  struct SplitRows {
    std::vector<Part> parts;
    int64_t rows = 0;
    std::optional<Blend> blend;  // It is set if the training sources have weights.
  };

  ConversationSet() = default;
  absl::Status OpenSources(const DataConfig& config);
  void AddPart(layout::Split split, Part part, const DataConfig& config);
  absl::Status CheckTraining(const DataConfig& config);
  // The row that comes n-th when so many are read epoch by epoch.
  int64_t RowAt(layout::RandomKey key, int64_t rows, int64_t n) const;
  absl::Status Append(const Part& part, int64_t row, layout::Samples& samples) const;

  std::vector<Source> sources_;
  std::array<SplitRows, 3> splits_;  // Indexed by `layout::Split`.
  layout::RandomKey key_;
  bool shuffles_ = true;
  int64_t vocab_size_ = 0;
  int64_t resident_bytes_ = 0;
  Tally tally_;
};

}  // namespace ballast::data
