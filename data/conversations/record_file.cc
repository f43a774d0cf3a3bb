#include "data/conversations/record_file.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace ballast::data {

namespace {

constexpr size_t kMaxRecordBytes = 16 << 20;

}  // namespace

absl::StatusOr<RecordFile> RecordFile::Open(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(formats::TextStream stream, formats::TextStream::Open(path));
  RecordFile file(path, std::move(stream));
  ABSL_RETURN_IF_ERROR(file.Reach(0).status());
  if (LooksBinary(file.text_)) return BinaryFile(path);
  return file;
}

absl::StatusOr<bool> RecordFile::Reach(size_t offset) {
  while (next_ + offset >= text_.size()) {
    if (stream_.at_end()) return false;
    if (offset > kMaxRecordBytes) {
      return place_.Error(
          absl::StrCat("The record is over ", FormatBytes(kMaxRecordBytes), ". Shorten it."));
    }
    text_.erase(0, std::exchange(next_, 0));
    ABSL_RETURN_IF_ERROR(stream_.Read(kCorpusBlockBytes, text_));
  }
  return true;
}

std::string RecordFile::Take(size_t bytes) {
  std::string taken = text_.substr(std::exchange(next_, next_ + bytes), bytes);
  place_.line += std::ranges::count(taken, '\n');
  return taken;
}

absl::StatusOr<bool> RecordFile::SkipSpace() {
  for (;; Take(1)) {
    ABSL_ASSIGN_OR_RETURN(const bool has_more, Reach(0));
    if (!has_more || !absl::ascii_isspace(text_[next_])) return has_more;
  }
}

absl::StatusOr<size_t> RecordFile::Measure() {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t size = 0;; ++size) {
    if (next_ + size >= text_.size()) {
      ABSL_ASSIGN_OR_RETURN(const bool has_more, Reach(size));
      if (!has_more && state_ == State::kLines) return size;
      if (!has_more) return place_.Error("The file ends within its array. Copy it again.");
    }
    const char byte = text_[next_ + size];
    if (state_ == State::kLines) {
      if (byte == '\n') return size;
    } else if (in_string) {
      in_string = byte != '"';
      if (byte == '\\') ++size;
    } else if (depth == 0 && (byte == ',' || byte == ']')) {
      return size;
    } else {
      in_string = byte == '"';
      depth += static_cast<int>(byte == '{' || byte == '[') -
               static_cast<int>(byte == '}' || byte == ']');
    }
  }
}

absl::StatusOr<std::optional<RecordText>> RecordFile::Next() {
  ABSL_ASSIGN_OR_RETURN(bool has_more, SkipSpace());
  if (has_more && state_ == State::kStart)
    state_ = text_[next_] == '[' ? State::kArray : State::kLines;
  // Within an array, this is its bracket or the comma after the last record.
  if (has_more && state_ == State::kArray && text_[next_] != ']') {
    Take(1);
    ABSL_ASSIGN_OR_RETURN(has_more, SkipSpace());
  }
  if (has_more && state_ == State::kArray && text_[next_] == ']') {
    Take(1);
    state_ = State::kAfterArray;
    ABSL_ASSIGN_OR_RETURN(has_more, SkipSpace());
  }
  if (!has_more && state_ != State::kArray) return std::nullopt;
  if (state_ == State::kAfterArray) {
    return place_.Error(
        "Something follows the file's array. Write one array of objects, or one object on each "
        "line.");
  }
  ABSL_ASSIGN_OR_RETURN(const size_t size, Measure());
  const int64_t line = place_.line;
  return RecordText{Take(size), line};
}

}  // namespace ballast::data
