#include "data/conversations/conversation_set.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text.h"
#include "data/conversations/prepared.h"
#include "data/conversations/record_encoder.h"
#include "data/sample_order.h"
#include "data/tokens.h"
#include "formats/files/arrow_module.h"

namespace ballast::data {

namespace {

// Of preprocessed files, so many rows or records are read to check or to recognise them.
constexpr int64_t kSampledRecords = 1024;

absl::Status NotRecords(const std::string& path) {
  if (std::error_code ignored;
      !std::filesystem::exists(path, ignored) && !std::filesystem::exists(path + ".idx", ignored)) {
    return absl::NotFoundError(absl::StrFormat(
        "%s does not exist, as a file or as the prefix of _packed_ files. Check the path.",
        Quoted(path)));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s holds no conversations. Name a file of them, or the prefix that `ballast preprocess "
      "--chat` was given.",
      Quoted(path)));
}

}  // namespace

std::vector<int64_t> ConversationSet::Part::RecordsOf(int64_t row) const {
  if (!packing) return {records.begin + row};
  std::vector<int64_t> found;
  for (int64_t i = packing->row_starts[row]; i < packing->row_starts[row + 1]; ++i)
    found.push_back(records.begin + packing->items[i]);
  return found;
}

absl::StatusOr<ConversationSet> ConversationSet::Open(const DataConfig& config) {
  ConversationSet set;
  set.key_ = layout::RandomKey{static_cast<uint64_t>(config.seed)}.With("conversations");
  set.shuffles_ = config.shuffles_samples;
  set.vocab_size_ = config.tokenizer.vocab_size();
  ABSL_RETURN_IF_ERROR(set.OpenSources(config));
  for (size_t index = 0; index < config.sources.size(); ++index) {
    const DataSource& named = config.sources[index];
    layout::SplitShares own{};
    if (named.split) own[*named.split] = 1;
    const auto ranges = layout::SplitRanges(named.split ? own : config.split_shares,
                                            set.sources_[index].records->size());
    for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
      if (named.split.value_or(split) == split)
        set.AddPart(split, {index, ranges[split], named.weight}, config);
    }
  }
  ABSL_RETURN_IF_ERROR(set.CheckTraining(config));
  return set;
}

absl::Status ConversationSet::OpenSources(const DataConfig& config) {
  LazyTokenizer tokenizer(config.tokenizer);
  std::optional<RecordEncoder> encoder;
  for (const DataSource& named : config.sources) {
    Source& source = sources_.emplace_back(Source{named.path});
    std::error_code ignored;
    const bool is_file = std::filesystem::is_regular_file(named.path, ignored) &&
                         !named.path.ends_with(".bin") && !named.path.ends_with(".idx");
    if (!is_file) {
      const std::optional<std::string> prefix = PreparedPrefix(named.path);
      if (!prefix) return NotRecords(named.path);
      ABSL_ASSIGN_OR_RETURN(source.records, OpenPrepared(*prefix, config, tally_));
      continue;
    }
    if (!encoder) {
      ABSL_ASSIGN_OR_RETURN(const formats::Tokenizer* opened, tokenizer.Get());
      ABSL_ASSIGN_OR_RETURN(
          encoder, RecordEncoder::Open(*config.chat, config.seq_length, config.tokenizer, *opened));
    }
    ABSL_ASSIGN_OR_RETURN(source.records, ReadRecords(named.path, config.pairs, *encoder, tally_));
    resident_bytes_ += source.records->ResidentBytes();
  }
  resident_bytes_ += tokenizer.ResidentBytes() + formats::ArrowResidentBytes();
  return absl::OkStatus();
}

void ConversationSet::AddPart(layout::Split split, Part part, const DataConfig& config) {
  if (config.packs) {
    std::vector<int64_t> lengths(part.records.size());
    for (int64_t i = 0; i < part.records.size(); ++i)
      lengths[i] = sources_[part.source].records->TokensOf(part.records.begin + i);
    part.packing = Pack(lengths, config.seq_length * (config.pairs ? 2 : 1));
    resident_bytes_ += 64 * part.records.size();
  }
  splits_[split].rows += part.rows();
  splits_[split].parts.push_back(std::move(part));
}

absl::Status ConversationSet::CheckTraining(const DataConfig& config) {
  SplitRows& training = splits_[layout::kTrain];
  std::vector<double> weights;
  for (const Part& part : training.parts) {
    const int64_t checked = std::min(part.rows(), config.checks_whole_index ? kSampledRecords : 0);
    int64_t labels = 0;
    for (int64_t i = 0; i < checked; ++i) {
      layout::Samples row;
      ABSL_RETURN_IF_ERROR(Append(part, i * part.rows() / checked, row));
      labels += row.labels();
    }
    if (part.rows() == 0 || (checked > 0 && labels == 0)) {
      const std::vector<std::string> why = tally_.Warnings();
      return absl::InvalidArgumentError(absl::StrFormat(
          "No token of %s would be trained. %s", Quoted(sources_[part.source].path),
          why.empty() ? "Give it conversations with answers, and give training a share in --split."
                      : absl::StrJoin(why, " ")));
    }
    if (part.weight) weights.push_back(*part.weight);
  }
  if (!weights.empty()) resident_bytes_ += training.blend.emplace(weights).ResidentBytes();
  return absl::OkStatus();
}

int64_t ConversationSet::RowAt(layout::RandomKey key, int64_t rows, int64_t n) const {
  return shuffles_ ? Permute(key.With(n / rows), rows, n % rows) : n % rows;
}

absl::Status ConversationSet::AppendRow(layout::Split split, int64_t n,
                                        layout::Samples& samples) const {
  const SplitRows& own = splits_[split];
  if (own.blend) {
    const Blend::Draw draw = own.blend->At(n);
    const Part& part = own.parts[draw.source];
    return Append(part, RowAt(key_.With("source").With(draw.source), part.rows(), draw.sample),
                  samples);
  }
  int64_t row = split == layout::kTrain ? RowAt(key_, own.rows, n) : n;
  for (const Part& part : own.parts) {
    if (row < part.rows()) return Append(part, row, samples);
    row -= part.rows();
  }
  return absl::OkStatus();
}

absl::Status ConversationSet::Append(const Part& part, int64_t row,
                                     layout::Samples& samples) const {
  const Source& source = sources_[part.source];
  for (const int64_t record : part.RecordsOf(row)) {
    const int64_t before = samples.tokens();
    ABSL_RETURN_IF_ERROR(source.records->Append(record, samples));
    const auto bad = std::find_if(samples.ids.begin() + before, samples.ids.end(),
                                  [this](int32_t id) { return id < 0 || id >= vocab_size_; });
    if (bad == samples.ids.end()) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "Record %d of %s has the id %d, but the vocabulary has %d ids. Name the tokenizer that "
        "wrote the data, or set --vocab-size to its size.",
        record + 1, Quoted(source.path), *bad, vocab_size_));
  }
  return absl::OkStatus();
}

int64_t ConversationSet::LongestRow() const {
  int64_t longest = 0;
  for (const SplitRows& split : splits_) {
    for (const Part& part : split.parts) {
      for (int64_t row = 0; row < part.rows(); ++row) {
        int64_t tokens = 0;
        for (const int64_t record : part.RecordsOf(row))
          tokens += sources_[part.source].records->TokensOf(record);
        longest = std::max(longest, tokens);
      }
    }
  }
  return longest;
}

absl::StatusOr<std::vector<v1::DataFingerprint>> ConversationSet::Fingerprints() const {
  std::vector<v1::DataFingerprint> fingerprints;
  for (const Part& part : splits_[layout::kTrain].parts) {
    const Records& records = *sources_[part.source].records;
    const int64_t hashed =
        records.ResidentBytes() > 0 ? records.size() : std::min(records.size(), kSampledRecords);
    layout::RandomKey hash = layout::RandomKey{}.With(records.size());
    for (int64_t i = 0; i < hashed; ++i) {
      layout::Samples one;
      ABSL_RETURN_IF_ERROR(records.Append(i * records.size() / hashed, one));
      for (size_t token = 0; token < one.ids.size(); ++token)
        hash = hash.With(2 * static_cast<uint64_t>(one.ids[token]) + (one.trained[token] ? 1 : 0));
    }
    v1::DataFingerprint& fingerprint = fingerprints.emplace_back();
    fingerprint.set_path(sources_[part.source].path);
    fingerprint.set_hash(hash.value);
    for (int64_t record = 0; record < records.size(); ++record)
      fingerprint.set_tokens(fingerprint.tokens() + records.TokensOf(record));
  }
  return fingerprints;
}

}  // namespace ballast::data
