#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/conversations/record_encoder.h"
#include "data/indexed_writer.h"
#include "data/preprocess.h"

namespace ballast::data {

// Writes files of records as the columns of prepared.h. The first record that is kept decides
// whether they are pairs. The result does not depend on the number of threads, and memory does not
// grow with the files.
class Preparer {
 public:
  static absl::StatusOr<std::unique_ptr<Preparer>> Create(const std::string& prefix);

  // It uses the options' inputs, threads and `on_progress`.
  absl::Status Run(const PreprocessOptions& options, const RecordEncoder& encoder);
  // Replaces any such files at the prefix.
  absl::Status Commit();
  // Removes what is not committed. Unlike the rest, it may be called from any thread.
  void Discard();

  bool pairs() const { return pairs_.value_or(false); }
  int64_t records() const { return records_; }
  int64_t tokens() const { return tokens_; }
  int64_t labels() const { return labels_; }
  const Tally& tally() const { return tally_; }

 private:
  struct Block;

  absl::Status Write(const Block& block);

  std::string prefix_;
  // Those for single samples, and those for pairs. Only one set is used.
  std::array<std::vector<std::unique_ptr<IndexedWriter>>, 2> writers_;
  std::optional<bool> pairs_;
  int64_t records_ = 0;
  int64_t tokens_ = 0;
  int64_t labels_ = 0;
  Tally tally_;
};

}  // namespace ballast::data
