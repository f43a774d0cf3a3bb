#include "data/conversations/records.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "data/conversations/record_encoder.h"

namespace ballast::data {

namespace {

class RecordsInMemory final : public Records {
 public:
  explicit RecordsInMemory(bool pairs) : samples_per_record_(pairs ? 2 : 1) {}

  void Add(const layout::Samples& record) {
    all_.Append(record);
    starts_.push_back(all_.tokens());
  }

  int64_t size() const override { return std::ssize(starts_) - 1; }
  int64_t TokensOf(int64_t record) const override { return starts_[record + 1] - starts_[record]; }

  absl::Status Append(int64_t record, layout::Samples& samples) const override {
    const auto copy = [](const auto& from, int64_t first, int64_t count, auto& to) {
      to.insert(to.end(), from.begin() + first, from.begin() + first + count);
    };
    copy(all_.ids, starts_[record], TokensOf(record), samples.ids);
    copy(all_.trained, starts_[record], TokensOf(record), samples.trained);
    copy(all_.lengths, record * samples_per_record_, samples_per_record_, samples.lengths);
    return absl::OkStatus();
  }

  // While an array grows, it exists twice.
  int64_t ResidentBytes() const override { return 9 * all_.tokens() + 48 * size(); }

 private:
  int64_t samples_per_record_;
  layout::Samples all_;
  std::vector<int64_t> starts_ = {0};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> ReadRecords(const std::filesystem::path& path, bool pairs,
                                                     const RecordEncoder& encoder, Tally& tally) {
  ABSL_ASSIGN_OR_RETURN(RecordFile file, RecordFile::Open(path));
  if (std::error_code no_size;
      static_cast<int64_t>(std::filesystem::file_size(path, no_size)) > kMaxUnpreparedBytes)
    return TooLargeUnprepared(path);
  auto records = std::make_unique<RecordsInMemory>(pairs);
  for (int64_t bytes = 0;;) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<RecordText> text, file.Next());
    if (!text) return records;
    bytes += std::ssize(text->json);
    if (bytes > kMaxUnpreparedBytes) return TooLargeUnprepared(path);
    ABSL_ASSIGN_OR_RETURN(const EncodedRecord record, encoder.Encode(path, *text, tally));
    if (record.is_skipped) continue;
    if (record.is_pair != pairs) return WrongKindOfRecord({path, text->line}, record.is_pair);
    records->Add(record.samples);
  }
}

}  // namespace ballast::data
