#include "data/conversations/prepared.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/tokens.h"

namespace ballast::data {

namespace {

constexpr std::string_view kInfix = "_packed_";

bool HasColumn(const std::string& column) {
  std::error_code ignored;
  return std::filesystem::exists(column + ".idx", ignored) ||
         std::filesystem::exists(column + ".bin", ignored);
}

class PreparedRecords final : public Records {
 public:
  PreparedRecords(std::string prefix, const DataConfig& config,
                  std::vector<std::unique_ptr<Tokens>> columns)
      : prefix_(std::move(prefix)),
        seq_length_(config.seq_length),
        sides_(config.pairs ? 2 : 1),
        end_of_sample_(config.ends_samples_at_eod && config.tokenizer.has_end_of_document()
                           ? config.tokenizer.end_of_document()
                           : -1),
        columns_(std::move(columns)) {}

  int64_t size() const override { return columns_.front()->documents(); }

  int64_t TokensOf(int64_t record) const override {
    int64_t tokens = 0;
    for (int side = 0; side < sides_; ++side)
      tokens += std::min(seq_length_, Stored(2 * side, record));
    return tokens;
  }

  bool IsCut(int64_t record) const {
    return Stored(0, record) > seq_length_ || (sides_ == 2 && Stored(2, record) > seq_length_);
  }

  absl::Status Append(int64_t record, layout::Samples& samples) const override {
    for (int side = 0; side < sides_; ++side) {
      const int64_t stored = Stored(2 * side, record);
      const bool has_mask = columns_.size() == 3;
      if (Stored(2 * side + 1, record) != stored || (has_mask && Stored(2, record) != stored))
        return Fault(record, "has columns of different lengths");
      const std::vector<int64_t> ids = Read(2 * side, record);
      const std::vector<int64_t> labels = Read(2 * side + 1, record);
      const std::vector<int64_t> numbers = has_mask ? SampleNumbers(ids, labels, Read(2, record))
                                                    : std::vector<int64_t>(ids.size(), 1);
      if (sides_ == 2 && ids.empty()) samples.lengths.push_back(0);
      for (size_t i = 0; i < ids.size(); ++i) {
        if (labels[i] != kNoLabel && labels[i] != ids[i])
          return Fault(record, "has a label that is neither its own token nor -100");
        if (!std::in_range<int32_t>(ids[i]))
          return Fault(record, "has a token id that is too large");
        if (numbers[i] == 0) continue;
        const bool starts = i == 0 || numbers[i] != numbers[i - 1];
        if (starts) samples.lengths.push_back(0);
        ++samples.lengths.back();
        samples.ids.push_back(static_cast<int32_t>(ids[i]));
        samples.trained.push_back(!starts && labels[i] != kNoLabel);
      }
    }
    return absl::OkStatus();
  }

 private:
  int64_t Stored(size_t column, int64_t record) const {
    return std::max<int64_t>(
        0, columns_[column]->DocumentStart(record + 1) - columns_[column]->DocumentStart(record));
  }

  std::vector<int64_t> Read(size_t column, int64_t record) const {
    std::vector<int64_t> values(std::min(seq_length_, Stored(column, record)));
    columns_[column]->Read(columns_[column]->DocumentStart(record), values);
    columns_[column]->Release();
    return values;
  }

  // Each token's sample, or 0 for padding. Upstream's plain --pack stores ones throughout, so its
  // padding is told by its repeats, and its samples by their end tokens, if the job asks for that.
  std::vector<int64_t> SampleNumbers(const std::vector<int64_t>& ids,
                                     const std::vector<int64_t>& labels,
                                     std::vector<int64_t> mask) const {
    if (std::ranges::count(mask, 1) != std::ssize(mask)) return mask;
    size_t end = ids.size();
    while (end > 0 && labels[end - 1] == kNoLabel && ids[end - 1] == ids.back()) --end;
    if (ids.size() - end > 1) std::fill(mask.begin() + end, mask.end(), 0);
    for (size_t i = 1; i < end && std::ssize(ids) == seq_length_; ++i)
      mask[i] = mask[i - 1] + (ids[i - 1] == end_of_sample_ ? 1 : 0);
    return mask;
  }

  absl::Status Fault(int64_t record, std::string_view what) const {
    return absl::InvalidArgumentError(
        absl::StrFormat("Record %d of %s %s. Copy or preprocess the data set again.", record + 1,
                        Quoted(prefix_), what));
  }

  std::string prefix_;
  int64_t seq_length_;
  int sides_;
  int64_t end_of_sample_;
  std::vector<std::unique_ptr<Tokens>> columns_;
};

}  // namespace

std::vector<std::string> PreparedColumns(const std::string& prefix, bool pairs) {
  std::vector<std::string> columns = {"input_ids", "labels", "attention_mask"};
  if (pairs)
    columns = {"chosen_input_ids", "chosen_labels", "rejected_input_ids", "rejected_labels"};
  for (std::string& column : columns) column = absl::StrCat(prefix, kInfix, column, "_document");
  return columns;
}

std::optional<std::string> PreparedPrefix(const std::string& path) {
  for (const std::string& prefix : {path, path.substr(0, path.rfind(kInfix))}) {
    for (const bool pairs : {false, true}) {
      const std::vector<std::string> columns = PreparedColumns(prefix, pairs);
      const auto is_meant = [&](const std::string& column) {
        return prefix == path || path.starts_with(column);
      };
      if (std::ranges::any_of(columns, HasColumn) && std::ranges::any_of(columns, is_meant))
        return prefix;
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Records>> OpenPrepared(const std::string& prefix,
                                                      const DataConfig& config, Tally& tally) {
  const std::vector<std::string> names = PreparedColumns(prefix, config.pairs);
  if (std::ranges::none_of(names, HasColumn)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s holds %s. Use --stage %s.", Quoted(prefix),
                        config.pairs ? "no pairs" : "pairs", config.pairs ? "sft" : "dpo"));
  }
  std::vector<std::unique_ptr<Tokens>> columns;
  for (const std::string& name : names) {
    ABSL_ASSIGN_OR_RETURN(columns.emplace_back(),
                          OpenIndexedTokens(name, config.checks_whole_index, /*by_sequence=*/true));
    if (columns.back()->documents() == columns.front()->documents()) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s and %s have different numbers of records. Copy or preprocess the data set again.",
        Quoted(names.front()), Quoted(name)));
  }
  auto records = std::make_unique<PreparedRecords>(prefix, config, std::move(columns));
  for (int64_t record = 0; config.checks_whole_index && record < records->size(); ++record) {
    if (records->IsCut(record))
      tally.Count(Tally::kTruncated, absl::StrCat(Quoted(prefix), ", record ", record + 1));
  }
  return records;
}

}  // namespace ballast::data
