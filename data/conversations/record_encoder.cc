#include "data/conversations/record_encoder.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "data/conversations/record.h"

namespace ballast::data {

absl::StatusOr<RecordEncoder> RecordEncoder::Open(const ChatConfig& config, int64_t seq_length,
                                                  const v1::TokenizerPatch& patch,
                                                  const formats::Tokenizer& tokenizer) {
  ABSL_ASSIGN_OR_RETURN(RecordKeys keys, RecordKeys::Parse(config.map_keys));
  ABSL_ASSIGN_OR_RETURN(chat::Encoder chat, chat::Encoder::Open(config, patch, tokenizer));
  return RecordEncoder(std::move(keys), std::move(chat), seq_length);
}

absl::StatusOr<EncodedRecord> RecordEncoder::Encode(const std::filesystem::path& path,
                                                    const RecordText& text, Tally& tally) const {
  const CorpusPlace place{path, text.line};
  const absl::StatusOr<Record> record = ParseRecord(text.json, keys_);
  if (!record.ok()) return place.Error(record.status().message());
  EncodedRecord result{.is_pair = record->size() == 2};
  std::map<Tally::Kind, std::string> found;
  if (record->empty()) found[Tally::kOutOfOrder];
  for (const chat::Conversation& conversation : *record) {
    absl::StatusOr<chat::Encoded> encoded = chat_.Encode(conversation);
    if (!encoded.ok()) return place.Error(encoded.status().message());
    const int64_t whole = std::ssize(encoded->ids);
    const int64_t length = seq_length_ > 0 ? std::min(whole, seq_length_) : whole;
    if (whole > 0) encoded->trained.front() = false;
    const int64_t first_label =
        std::ranges::find(encoded->trained, true) - encoded->trained.begin();
    if (first_label >= length)
      found[first_label == whole ? Tally::kNoAnswer : Tally::kAnswerCutOff];
    if (length < whole) found[Tally::kTruncated];
    if (!encoded->control_token.empty()) found[Tally::kControlToken] = encoded->control_token;
    if (encoded->never_stops) found[Tally::kNeverStops];
    if (encoded->is_incomplete) found[Tally::kIncomplete];
    encoded->ids.resize(length);
    encoded->trained.resize(length);
    result.samples.Append({std::move(encoded->ids), std::move(encoded->trained), {length}});
  }
  // The kinds for which a record is skipped come first, and then only that is told.
  for (const auto& [kind, detail] : found) {
    tally.Count(kind, place.Text(), detail);
    result.is_skipped = kind < Tally::kTruncated;
    if (result.is_skipped) break;
  }
  if (result.is_skipped) result.samples.trained.assign(result.samples.ids.size(), false);
  return result;
}

absl::Status WrongKindOfRecord(const CorpusPlace& place, bool is_pair) {
  return place.Error(
      is_pair ? "This is a pair of a chosen and a rejected answer, among conversations. Pairs need "
                "a file of their own, and --stage dpo."
              : "This has no chosen and rejected answer, which --stage dpo and every record among "
                "pairs need. Name their keys with --map-keys, or use --stage sft.");
}

}  // namespace ballast::data
