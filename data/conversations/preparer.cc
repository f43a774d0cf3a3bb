#include "data/conversations/preparer.h"

#include <deque>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "common/system/task_queue.h"
#include "data/conversations/prepared.h"

namespace ballast::data {

struct Preparer::Block {
  std::string path;
  std::vector<RecordText> texts;
  // The thread that tokenizes the block fills these in.
  std::vector<EncodedRecord> records;
  Tally tally;
  absl::Status status;

  void Encode(const RecordEncoder& encoder) {
    for (const RecordText& text : texts) {
      absl::StatusOr<EncodedRecord> record = encoder.Encode(path, text, tally);
      status = record.status();
      if (!status.ok()) return;
      records.push_back(*std::move(record));
    }
  }
};

absl::StatusOr<std::unique_ptr<Preparer>> Preparer::Create(const std::string& prefix) {
  auto preparer = std::make_unique<Preparer>();
  preparer->prefix_ = prefix;
  for (const bool pairs : {false, true}) {
    for (const std::string& column : PreparedColumns(prefix, pairs)) {
      ABSL_ASSIGN_OR_RETURN(preparer->writers_[pairs ? 1 : 0].emplace_back(),
                            IndexedWriter::Create(column, /*wide=*/true));
    }
  }
  return preparer;
}

absl::Status Preparer::Run(const PreprocessOptions& options, const RecordEncoder& encoder) {
  std::deque<std::pair<std::shared_ptr<Block>, std::future<void>>> pending;
  std::vector<TaskQueue> threads(options.threads);
  const auto drain = [&](size_t blocks_left) -> absl::Status {
    for (; pending.size() > blocks_left; pending.pop_front()) {
      pending.front().second.get();
      ABSL_RETURN_IF_ERROR(Write(*pending.front().first));
    }
    return absl::OkStatus();
  };
  int64_t bytes_before = 0;
  size_t pushed = 0;
  for (const std::string& input : options.inputs) {
    ABSL_ASSIGN_OR_RETURN(RecordFile file, RecordFile::Open(input));
    for (bool at_end = false; !at_end;) {
      const auto block = std::make_shared<Block>(Block{input});
      for (size_t bytes = 0; bytes < kCorpusBlockBytes;
           bytes += 1 + block->texts.back().json.size()) {
        ABSL_ASSIGN_OR_RETURN(std::optional<RecordText> text, file.Next());
        at_end = !text;
        if (at_end) break;
        block->texts.push_back(*std::move(text));
      }
      pending.emplace_back(block, threads[pushed++ % threads.size()].Push(
                                      [block, &encoder] { block->Encode(encoder); }));
      ABSL_RETURN_IF_ERROR(drain(4 * threads.size()));
      options.on_progress(bytes_before + file.bytes_read());
    }
    bytes_before += file.bytes_read();
  }
  return drain(0);
}

absl::Status Preparer::Write(const Block& block) {
  ABSL_RETURN_IF_ERROR(block.status);
  tally_.Merge(block.tally);
  for (size_t i = 0; i < block.records.size(); ++i) {
    const auto& [samples, is_pair, is_skipped] = block.records[i];
    if (is_skipped) continue;
    if (pairs_.value_or(is_pair) != is_pair)
      return WrongKindOfRecord({block.path, block.texts[i].line}, is_pair);
    pairs_ = is_pair;
    std::vector<std::vector<int32_t>> columns;
    for (int64_t start = 0; const int64_t length : samples.lengths) {
      std::vector<int32_t> values(samples.ids.begin() + start,
                                  samples.ids.begin() + start + length);
      columns.push_back(values);
      for (int32_t& value : values) value = samples.trained[start++] ? value : kNoLabel;
      columns.push_back(std::move(values));
    }
    if (!is_pair) columns.emplace_back(samples.ids.size(), 1);
    for (size_t column = 0; column < columns.size(); ++column) {
      IndexedWriter& writer = *writers_[is_pair ? 1 : 0][column];
      ABSL_RETURN_IF_ERROR(writer.AddSequence(columns[column]));
      writer.EndDocument();
    }
    ++records_;
    tokens_ += samples.tokens();
    labels_ += samples.labels();
  }
  return absl::OkStatus();
}

absl::Status Preparer::Commit() {
  // After a crash, no column of an earlier run may pass for one of this run's.
  for (const std::string& column : PreparedColumns(prefix_, pairs())) {
    std::error_code ignored;
    std::filesystem::remove(column + ".idx", ignored);
  }
  for (const auto& writer : writers_[pairs() ? 1 : 0]) ABSL_RETURN_IF_ERROR(writer->Commit());
  return absl::OkStatus();
}

void Preparer::Discard() {
  for (const auto& writer : writers_ | std::views::join) writer->Discard();
}

}  // namespace ballast::data
