#include "formats/dataset.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/sample_order.h"

namespace ballast::formats {
namespace {

constexpr int64_t kTokensCheckedAtOnce = 1 << 14;
constexpr int64_t kTokensCheckedOnOpening = 1 << 20;

// Uniform ids, more of them than any job reads.
class MockTokens final : public Tokens {
 public:
  MockTokens(layout::RandomKey key, uint64_t vocabulary) : key_(key), vocabulary_(vocabulary) {}

  std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const override {
    return layout::SplitRanges(shares, int64_t{1} << 50);
  }

  void Read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = static_cast<int64_t>(key_.With(first++).value % vocabulary_);
  }

 private:
  layout::RandomKey key_;
  uint64_t vocabulary_;
};

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const v1::Args& args, const v1::TokenizerPatch& tokenizer) {
  Dataset dataset;
  dataset.key_ = layout::RandomKey{static_cast<uint64_t>(args.seed())}.With("data");
  dataset.length_ = args.seq_length();
  dataset.vocabulary_ = tokenizer.vocab_size();
  if (args.mock_data()) {
    dataset.tokens_ = std::make_unique<MockTokens>(dataset.key_.With("mock"), dataset.vocabulary_);
  } else {
    dataset.path_ = args.data_path(0);
    ABSL_ASSIGN_OR_RETURN(dataset.tokens_, OpenTokens(dataset.path_, tokenizer));
  }
  ABSL_ASSIGN_OR_RETURN(const layout::SplitShares shares, layout::ParseSplit(args.split()));
  dataset.splits_ = dataset.tokens_->Split(shares);

  const int64_t checked = std::min(dataset.splits_.back().end, kTokensCheckedOnOpening);
  std::vector<int64_t> ids;
  for (int64_t first = 0; first < checked; first += kTokensCheckedAtOnce) {
    ids.resize(std::min(kTokensCheckedAtOnce, checked - first));
    ABSL_RETURN_IF_ERROR(dataset.Read(first, ids));
  }
  return dataset;
}

absl::Status Dataset::ReadSample(layout::Split split, int64_t n, std::span<int64_t> ids) const {
  if (!HasSamples(split)) {
    return absl::FailedPreconditionError(
        absl::StrFormat("The %s split of %s has become too short. Restore the file.",
                        layout::kSplitNames[split], Quoted(path_)));
  }
  const layout::RandomKey key = key_.With(layout::kSplitNames[split]);
  return Read(splits_[split].begin + SampleStart(key, TokensIn(split), length_, n), ids);
}

absl::Status Dataset::Read(int64_t first, std::span<int64_t> ids) const {
  tokens_->Read(first, ids);
  const auto bad =
      std::ranges::find_if(ids, [this](int64_t id) { return id < 0 || id >= vocabulary_; });
  if (bad == ids.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "Token %d of %s has id %d, but the vocabulary has %d ids. Set --vocab-size to that of the "
      "tokenizer that wrote the data.",
      first + (bad - ids.begin()), Quoted(path_), *bad, vocabulary_));
}

}  // namespace ballast::formats
