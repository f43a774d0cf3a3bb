#include "data/preprocess.h"

#include <algorithm>
#include <deque>
#include <future>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "common/system/task_queue.h"
#include "common/text.h"
#include "data/corpus.h"
#include "formats/files/text_stream.h"

namespace ballast::data {
namespace {

constexpr size_t kTextSequenceTokens = 1024;
constexpr size_t kMaxLineBytes = 256 << 20;
constexpr size_t kBlocksPerThread = 4;

struct Block {
  CorpusPlace place;
  std::string text;
  bool is_json = false;
  bool ends_file = false;
  size_t key = 0;  // An index into the JSON keys, and into the writers.

  // The thread that tokenizes the block fills these in.
  absl::Status status;
  std::vector<int32_t> ids;
  std::vector<size_t> document_sizes;
};

// A pipe's or a shard's name may not show the format, and then the first line decides.
bool IsJsonLines(const std::string& path, std::string_view start, const std::string& key) {
  if (NamesJsonLines(path)) return true;
  if (path.ends_with(".txt") || path.ends_with(".txt.gz")) return false;
  start = absl::StripLeadingAsciiWhitespace(start);
  if (!start.starts_with("{\"")) return false;
  const size_t end = start.find('\n');
  return end == std::string_view::npos ||
         ForEachDocument(start.substr(0, end), key, {}, [](std::string_view) {
           return absl::OkStatus();
         }).ok();
}

// The caller's thread reads and writes, and the others tokenize the blocks between.
class Pipeline {
 public:
  Pipeline(const PreprocessOptions& options, const formats::Tokenizer& tokenizer,
           std::span<const std::unique_ptr<IndexedWriter>> writers)
      : options_(options), tokenizer_(tokenizer), writers_(writers), threads_(options.threads) {}

  absl::Status Read(const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(formats::TextStream stream, formats::TextStream::Open(path));
    std::string text;
    ABSL_RETURN_IF_ERROR(stream.Read(kCorpusBlockBytes, text));
    if (LooksBinary(text)) return BinaryFile(path);
    const bool is_json = stream.is_parquet() || IsJsonLines(path, text, options_.json_keys.front());
    if (!is_json && writers_.size() > 1) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s is plain text, which has no keys. Give --json-keys one at most.", Quoted(path)));
    }
    CorpusPlace place{path};
    for (size_t searched = 0; !stream.at_end();) {
      if (const auto cut = is_json ? LastLineEnd(text, searched) : FindCut(text, tokenizer_)) {
        ABSL_RETURN_IF_ERROR(Push({place, text.substr(0, cut->end), is_json}));
        place.line += std::count(text.data(), text.data() + cut->next, '\n');
        text.erase(0, cut->next);
      } else if (text.size() > kMaxLineBytes) {
        return place.Error(absl::StrFormat("The line is over %s. Put one document on each line.",
                                           FormatBytes(kMaxLineBytes)));
      }
      searched = text.size();
      options_.on_progress(bytes_before_ + stream.bytes_read());
      ABSL_RETURN_IF_ERROR(stream.Read(kCorpusBlockBytes, text));
    }
    bytes_before_ += stream.bytes_read();
    return Push({place, std::move(text), is_json, /*ends_file=*/true});
  }

  absl::Status Drain(size_t blocks_left = 0) {
    for (; pending_.size() > blocks_left; pending_.pop_front()) {
      pending_.front().done.get();
      const Block& block = *pending_.front().block;
      ABSL_RETURN_IF_ERROR(block.status);
      ABSL_RETURN_IF_ERROR(block.is_json ? WriteDocuments(block) : WriteText(block));
    }
    if (blocks_left == 0) options_.on_progress(bytes_before_);
    return absl::OkStatus();
  }

 private:
  struct Pending {
    std::shared_ptr<Block> block;
    std::future<void> done;
  };

  static std::optional<Cut> LastLineEnd(std::string_view text, size_t from) {
    const size_t at = text.substr(from).rfind('\n');
    if (at == std::string_view::npos) return std::nullopt;
    return Cut{from + at, from + at + 1};
  }

  absl::Status Push(Block read) {
    for (; read.key < writers_.size(); ++read.key) {
      auto block = std::make_shared<Block>(read);
      TaskQueue& thread = threads_[pushed_++ % threads_.size()];
      pending_.push_back({block, thread.Push([this, block] { block->status = Encode(*block); })});
    }
    return Drain(kBlocksPerThread * threads_.size());
  }

  absl::Status Encode(Block& block) const {
    if (!block.is_json) return EncodeText(block.text, tokenizer_, block.place, block.ids);
    return ForEachDocument(block.text, options_.json_keys[block.key], block.place,
                           [&](std::string_view text) -> absl::Status {
                             const size_t before = block.ids.size();
                             ABSL_RETURN_IF_ERROR(tokenizer_.EncodeDocument(text, block.ids));
                             // As in Megatron, a document without tokens gets no EOD and no
                             // sequence.
                             if (options_.appended_id && block.ids.size() > before) {
                               block.ids.push_back(*options_.appended_id);
                             }
                             block.document_sizes.push_back(block.ids.size() - before);
                             return absl::OkStatus();
                           });
  }

  absl::Status WriteDocuments(const Block& block) {
    IndexedWriter& writer = *writers_[block.key];
    std::span<const int32_t> rest = block.ids;
    for (const size_t size : block.document_sizes) {
      if (size > 0) {
        ABSL_RETURN_IF_ERROR(writer.AddSequence(rest.first(size)));
      }
      writer.EndDocument();
      rest = rest.subspan(size);
    }
    return absl::OkStatus();
  }

  // The last sequence waits for the next block, so `text_ids_` is empty only for an empty text.
  absl::Status WriteText(const Block& block) {
    IndexedWriter& writer = *writers_.front();
    if (text_ids_.empty() && !block.ids.empty()) text_ids_ = tokenizer_.special_tokens().before;
    text_ids_.insert(text_ids_.end(), block.ids.begin(), block.ids.end());
    std::span<const int32_t> rest = text_ids_;
    for (; rest.size() > kTextSequenceTokens; rest = rest.subspan(kTextSequenceTokens)) {
      ABSL_RETURN_IF_ERROR(writer.AddSequence(rest.first(kTextSequenceTokens)));
    }
    text_ids_.erase(text_ids_.begin(), text_ids_.end() - std::ssize(rest));
    if (!block.ends_file) return absl::OkStatus();
    if (!text_ids_.empty()) {
      std::ranges::copy(tokenizer_.special_tokens().after, std::back_inserter(text_ids_));
      if (options_.appended_id) text_ids_.push_back(*options_.appended_id);
      ABSL_RETURN_IF_ERROR(writer.AddSequence(std::exchange(text_ids_, {})));
    }
    writer.EndDocument();
    return absl::OkStatus();
  }

  const PreprocessOptions& options_;
  const formats::Tokenizer& tokenizer_;
  std::span<const std::unique_ptr<IndexedWriter>> writers_;
  int64_t bytes_before_ = 0;  // The total size of the files that have been read to the end.
  size_t pushed_ = 0;
  std::vector<int32_t> text_ids_;
  std::deque<Pending> pending_;
  std::vector<TaskQueue> threads_;  // They are last, so they stop before what they use is gone.
};

}  // namespace

absl::Status Preprocess(const PreprocessOptions& options, const formats::Tokenizer& tokenizer,
                        std::span<const std::unique_ptr<IndexedWriter>> writers) {
  Pipeline pipeline(options, tokenizer, writers);
  for (const std::string& input : options.inputs) ABSL_RETURN_IF_ERROR(pipeline.Read(input));
  return pipeline.Drain();
}

}  // namespace ballast::data
