#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "data/corpus.h"
#include "formats/files/text_stream.h"

namespace ballast::data {

struct RecordText {
  std::string json;
  int64_t line = 0;  // The line on which it starts.
};

// Reads a file's records one at a time, without parsing them. The file is JSON Lines or one JSON
// array, in any form that `formats::TextStream` reads.
class RecordFile {
 public:
  static absl::StatusOr<RecordFile> Open(const std::filesystem::path& path);

  // Returns nothing after the last.
  absl::StatusOr<std::optional<RecordText>> Next();
  int64_t bytes_read() const { return stream_.bytes_read(); }

 private:
  enum class State { kStart, kLines, kArray, kAfterArray };

  RecordFile(std::filesystem::path path, formats::TextStream stream)
      : place_{std::move(path)}, stream_(std::move(stream)) {}
  // Reads on until the byte at that offset from `next_` is there. Returns false at the file's end.
  absl::StatusOr<bool> Reach(size_t offset);
  absl::StatusOr<bool> SkipSpace();
  std::string Take(size_t bytes);
  // The size of the record that starts at `next_`.
  absl::StatusOr<size_t> Measure();

  CorpusPlace place_;
  formats::TextStream stream_;
  std::string text_;
  size_t next_ = 0;
  State state_ = State::kStart;
};

}  // namespace ballast::data
