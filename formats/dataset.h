#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "ballast/v1/job.pb.h"
#include "formats/tokens.h"
#include "layout/random_key.h"

namespace ballast::formats {

// A job's samples. The n-th sample of a split depends on the data, the seed and n alone.
class Dataset {
 public:
  // `args` are resolved ones. The first million ids are checked against the vocabulary here, and
  // the rest as they are read.
  static absl::StatusOr<Dataset> Open(const v1::Args& args, const v1::TokenizerPatch& tokenizer);

  int64_t TokensIn(layout::Split split) const { return splits_[split].size(); }
  int64_t ResidentBytes() const { return tokens_->ResidentBytes(); }
  bool HasSamples(layout::Split split) const { return TokensIn(split) > length_; }

  // `ids` holds seq-length + 1 tokens.
  absl::Status ReadSample(layout::Split split, int64_t n, std::span<int64_t> ids) const;

 private:
  Dataset() = default;
  absl::Status Read(int64_t first, std::span<int64_t> ids) const;

  std::string path_;
  std::unique_ptr<Tokens> tokens_;
  std::array<layout::Range, 3> splits_;
  layout::RandomKey key_;
  int64_t length_ = 0;
  int64_t vocabulary_ = 0;
};

}  // namespace ballast::formats
