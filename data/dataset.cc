#include "data/dataset.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/sample_order.h"

namespace ballast::data {
namespace {

constexpr int64_t kTokensCheckedAtOnce = 1 << 14;
constexpr int64_t kTokensCheckedOnOpening = 1 << 20;

// Uniformly random token ids for --mock-data. There are more of them than any job reads.
class MockTokens final : public Tokens {
 public:
  MockTokens(layout::RandomKey key, uint64_t vocab_size) : key_(key), vocab_size_(vocab_size) {}

  std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const override {
    return layout::SplitRanges(shares, int64_t{1} << 50);
  }

  void Read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = static_cast<int64_t>(key_.With(first++).value % vocab_size_);
  }

 private:
  layout::RandomKey key_;
  uint64_t vocab_size_;
};

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const DataConfig& config) {
  Dataset dataset;
  dataset.key_ = layout::RandomKey{static_cast<uint64_t>(config.seed)}.With("data");
  dataset.seq_length_ = config.seq_length;
  dataset.vocab_size_ = config.tokenizer.vocab_size();
  const std::vector<DataSource> named = config.mock ? std::vector<DataSource>(1) : config.sources;
  LazyTokenizer lazy(config.tokenizer);
  for (const DataSource& one : named) {
    Source source{.path = one.path, .weight = one.weight};
    if (config.mock) {
      source.tokens = std::make_unique<MockTokens>(dataset.key_.With("mock"), dataset.vocab_size_);
    } else {
      ABSL_ASSIGN_OR_RETURN(source.tokens, OpenTokens(one.path, lazy));
    }
    layout::SplitShares own{};
    if (one.split) own[*one.split] = 1;
    source.splits = source.tokens->Split(one.split ? own : config.split_shares);
    ABSL_RETURN_IF_ERROR(dataset.CheckStart(source, kTokensCheckedOnOpening / std::ssize(named)));
    for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
      if (one.split.value_or(split) == split) {
        dataset.blends_[split].sources.push_back(dataset.sources_.size());
      }
    }
    dataset.resident_bytes_ += source.tokens->ResidentBytes();
    dataset.sources_.push_back(std::move(source));
  }
  dataset.resident_bytes_ += lazy.ResidentBytes();
  for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
    dataset.PlanBlend(split);
  }
  return dataset;
}

int64_t Dataset::TokensIn(layout::Split split) const {
  int64_t tokens = 0;
  for (const Source& source : sources_) tokens += source.splits[split].size();
  return tokens;
}

std::vector<int64_t> Dataset::SplitTokensBySource() const {
  std::vector<int64_t> tokens;
  for (const Source& source : sources_) {
    for (const layout::Range& range : source.splits) tokens.push_back(range.size());
  }
  return tokens;
}

absl::Status Dataset::ReadSample(layout::Split split, int64_t n, std::span<int64_t> ids) const {
  if (!HasSamples(split)) {
    return absl::FailedPreconditionError(
        absl::StrFormat("The data's %s split has become too short. Restore its files.",
                        layout::kSplitNames[split]));
  }
  const SplitBlend& blended = blends_[split];
  const Blend::Draw draw = blended.blend->At(n);
  const Source& source = sources_[blended.sources[draw.source]];
  layout::RandomKey key = key_.With(layout::kSplitNames[split]);
  if (blended.sources.size() > 1) key = key.With("source").With(draw.source);
  const layout::Range range = source.splits[split];
  return Read(source, range.begin + SampleStart(key, range.size(), seq_length_, draw.sample), ids);
}

void Dataset::PlanBlend(layout::Split split) {
  std::vector<double> weights;
  for (const size_t index : blends_[split].sources) {
    const Source& source = sources_[index];
    const int64_t samples = (source.splits[split].size() - 1) / std::max<int64_t>(seq_length_, 1);
    if (samples < 1) return;
    weights.push_back(source.weight.value_or(static_cast<double>(samples)));
  }
  if (!weights.empty()) resident_bytes_ += blends_[split].blend.emplace(weights).ResidentBytes();
}

absl::Status Dataset::CheckStart(const Source& source, int64_t tokens) const {
  const int64_t checked = std::min(source.splits.back().end, tokens);
  std::vector<int64_t> ids;
  for (int64_t first = 0; first < checked; first += kTokensCheckedAtOnce) {
    ids.resize(std::min(kTokensCheckedAtOnce, checked - first));
    ABSL_RETURN_IF_ERROR(Read(source, first, ids));
  }
  return absl::OkStatus();
}

absl::Status Dataset::Read(const Source& source, int64_t first, std::span<int64_t> ids) const {
  source.tokens->Read(first, ids);
  const auto bad =
      std::ranges::find_if(ids, [this](int64_t id) { return id < 0 || id >= vocab_size_; });
  if (bad == ids.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "Token %d of %s has id %d, but the vocabulary has %d ids. Name the tokenizer that wrote the "
      "data, or set --vocab-size to its size.",
      first + (bad - ids.begin()), Quoted(source.path), *bad, vocab_size_));
}

}  // namespace ballast::data
