#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "data/conversations/record_file.h"
#include "data/conversations/record_keys.h"
#include "data/conversations/tally.h"
#include "formats/chat/encoder.h"
#include "layout/samples.h"

namespace ballast::data {

struct EncodedRecord {
  layout::Samples samples;  // One, or for a pair two, as far as they are kept.
  bool is_pair = false;
  bool is_skipped = false;  // Then it has no label.
};

// Turns records into samples, for a job, `preprocess` and `tokenize` alike. It is thread-safe.
class RecordEncoder {
 public:
  // A sample is cut after `seq_length` tokens, unless that is 0. The tokenizer must outlive it.
  static absl::StatusOr<RecordEncoder> Open(const ChatConfig& config, int64_t seq_length,
                                            const v1::TokenizerPatch& patch,
                                            const formats::Tokenizer& tokenizer);

  // An error names the record's file and line.
  absl::StatusOr<EncodedRecord> Encode(const std::filesystem::path& path, const RecordText& text,
                                       Tally& tally) const;

 private:
  RecordEncoder(RecordKeys keys, chat::Encoder chat, int64_t seq_length)
      : keys_(std::move(keys)), chat_(std::move(chat)), seq_length_(seq_length) {}

  RecordKeys keys_;
  chat::Encoder chat_;
  int64_t seq_length_;
};

// The error for a record that is a pair where none is wanted, or the other way round.
absl::Status WrongKindOfRecord(const CorpusPlace& place, bool is_pair);

}  // namespace ballast::data
