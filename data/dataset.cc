#include "data/dataset.h"

#include <algorithm>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/document_order.h"
#include "data/sample_order.h"
#include "formats/files/arrow_module.h"

namespace ballast::data {
namespace {

constexpr int64_t kTokensCheckedAtOnce = 1 << 14;
constexpr int64_t kTokensCheckedOnOpening = 1 << 20;

// Uniformly random token ids for --mock-data. There are more of them than any job reads.
class MockTokens final : public Tokens {
 public:
  MockTokens(layout::RandomKey key, uint64_t vocab_size) : key_(key), vocab_size_(vocab_size) {}

  std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const override {
    return layout::SplitRanges(shares, size());
  }
  int64_t size() const override { return int64_t{1} << 50; }

  void Read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = static_cast<int64_t>(key_.With(first++).value % vocab_size_);
  }

 private:
  layout::RandomKey key_;
  uint64_t vocab_size_;
};

// Tokens that are in memory are hashed whole. Of others, only some runs are read.
uint64_t HashOf(const Tokens& tokens) {
  constexpr int64_t kRunTokens = 4096;
  constexpr int64_t kMaxRuns = 64;
  const int64_t all_runs = layout::CeilDiv(tokens.size(), kRunTokens);
  const int64_t runs = tokens.ResidentBytes() > 0 ? all_runs : std::min(all_runs, kMaxRuns);
  layout::RandomKey hash = layout::RandomKey{}.With(tokens.documents());
  std::vector<int64_t> ids;
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t first = run * (all_runs - 1) / std::max<int64_t>(1, runs - 1) * kRunTokens;
    ids.resize(std::min(kRunTokens, tokens.size() - first));
    tokens.Read(first, ids);
    hash = hash.With(static_cast<uint32_t>(absl::ComputeCrc32c(
        {reinterpret_cast<const char*>(ids.data()), std::span(ids).size_bytes()})));
  }
  tokens.Release();
  return hash.value;
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const DataConfig& config) {
  Dataset dataset;
  dataset.key_ = layout::RandomKey{static_cast<uint64_t>(config.seed)}.With("data");
  dataset.seq_length_ = config.seq_length;
  dataset.shuffles_samples_ = config.shuffles_samples;
  dataset.shuffles_documents_ = config.shuffles_documents;
  dataset.vocab_size_ = config.tokenizer.vocab_size();
  const std::vector<DataSource> named = config.mock ? std::vector<DataSource>(1) : config.sources;
  LazyTokenizer lazy(config.tokenizer);
  for (const DataSource& one : named) {
    Source source{.path = one.path, .weight = one.weight};
    if (config.mock) {
      source.tokens = std::make_unique<MockTokens>(dataset.key_.With("mock"), dataset.vocab_size_);
    } else {
      ABSL_ASSIGN_OR_RETURN(source.tokens, OpenTokens(one.path, lazy, config.checks_whole_index));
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
  dataset.resident_bytes_ += lazy.ResidentBytes() + formats::ArrowResidentBytes();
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
  const int64_t first =
      range.begin + (shuffles_samples_
                         ? SampleStart(key, range.size(), seq_length_, draw.sample)
                         : draw.sample % ((range.size() - 1) / seq_length_) * seq_length_);
  std::optional<std::vector<layout::Range>> runs =
      std::vector{layout::Range{first, first + std::ssize(ids)}};
  if (shuffles_documents_ && split == layout::kTrain && source.tokens->documents() > 1) {
    key = key.With("documents").With(EpochOf(range.size(), seq_length_, draw.sample));
    runs = ShuffledRuns(*source.tokens, range, key, runs->front());
  }
  if (!runs) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The index of %s is damaged near token %d. Copy or preprocess the data set again.",
        Quoted(source.path), first));
  }
  for (const layout::Range run : *runs) {
    ABSL_RETURN_IF_ERROR(Read(source, run.begin, ids.first(run.size())));
    ids = ids.subspan(run.size());
  }
  source.tokens->Release();
  return absl::OkStatus();
}

int64_t Dataset::EpochSamples() const {
  int64_t samples = 0;
  for (const size_t index : blends_[layout::kTrain].sources)
    samples += std::max<int64_t>(0, sources_[index].splits[layout::kTrain].size() - 1) /
               std::max<int64_t>(1, seq_length_);
  return samples;
}

int64_t Dataset::MostDocuments() const {
  int64_t most = 0;
  for (const size_t index : blends_[layout::kTrain].sources)
    most = std::max(most, sources_[index].tokens->documents());
  return most;
}

std::vector<v1::DataFingerprint> Dataset::Fingerprints() const {
  std::vector<v1::DataFingerprint> fingerprints;
  for (const size_t index : blends_[layout::kTrain].sources) {
    const Source& source = sources_[index];
    if (source.path.empty()) continue;
    v1::DataFingerprint& fingerprint = fingerprints.emplace_back();
    fingerprint.set_path(source.path);
    fingerprint.set_tokens(source.tokens->size());
    fingerprint.set_hash(HashOf(*source.tokens));
  }
  return fingerprints;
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
  source.tokens->Release();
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
