#include "data/indexed_writer.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "common/text.h"
#include "data/indexed_format.h"

namespace ballast::data {
namespace {

constexpr size_t kBufferBytes = 1 << 20;
constexpr uint8_t kInt32 = 4;
constexpr uint8_t kUint16 = 8;

template <typename Value>
void AppendValue(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename Id>
void AppendIds(std::string& bytes, std::span<const int32_t> ids) {
  bytes.resize(bytes.size() + ids.size() * sizeof(Id));
  char* next = bytes.data() + bytes.size() - ids.size() * sizeof(Id);
  for (const int32_t id : ids) {
    const auto stored = static_cast<Id>(id);
    std::memcpy(std::exchange(next, next + sizeof stored), &stored, sizeof stored);
  }
}

}  // namespace

IndexedWriter::IndexedWriter(std::string prefix, bool wide)
    : prefix_(std::move(prefix)),
      partial_suffix_(".partial-" + RandomHex(4)),
      wide_(wide),
      index_buffer_(kIndexHeaderBytes, '\0') {}

absl::StatusOr<std::unique_ptr<IndexedWriter>> IndexedWriter::Create(std::string prefix,
                                                                     bool wide) {
  auto writer = absl::WrapUnique(new IndexedWriter(std::move(prefix), wide));
  ABSL_ASSIGN_OR_RETURN(writer->data_, formats::OutputFile::Open(writer->Partial(".bin")));
  ABSL_ASSIGN_OR_RETURN(writer->index_, formats::OutputFile::Open(writer->Partial(".idx")));
  return writer;
}

absl::Status IndexedWriter::AddSequence(std::span<const int32_t> ids) {
  wide_ ? AppendIds<int32_t>(data_buffer_, ids) : AppendIds<uint16_t>(data_buffer_, ids);
  AppendValue(index_buffer_, static_cast<int32_t>(ids.size()));
  tokens_ += std::ssize(ids);
  ++sequences_;
  return Flush(kBufferBytes);
}

void IndexedWriter::EndDocument() {
  const int64_t size = sequences_ - std::exchange(document_start_, sequences_);
  if (size != 1) other_sizes_[documents_] = size;
  ++documents_;
}

absl::Status IndexedWriter::Commit() {
  ABSL_RETURN_IF_ERROR(FinishIndex());
  ABSL_RETURN_IF_ERROR(data_->Sync());
  ABSL_RETURN_IF_ERROR(index_->Sync());
  const std::scoped_lock lock(names_mutex_);
  unlink((prefix_ + ".idx").c_str());
  for (const char* extension : {".bin", ".idx"}) {
    const std::string name = prefix_ + extension;
    if (std::rename(Partial(extension).c_str(), name.c_str()) != 0)
      return formats::WriteError(name, errno);
  }
  return formats::SyncFolder(std::filesystem::path(prefix_).parent_path());
}

void IndexedWriter::Discard() {
  const std::scoped_lock lock(names_mutex_);
  for (const char* extension : {".bin", ".idx"}) unlink(Partial(extension).c_str());
}

absl::Status IndexedWriter::Flush(size_t above_bytes) {
  if (data_buffer_.size() + index_buffer_.size() <= above_bytes) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(data_->Write(data_buffer_));
  ABSL_RETURN_IF_ERROR(index_->Write(index_buffer_));
  data_buffer_.clear();
  index_buffer_.clear();
  return absl::OkStatus();
}

absl::Status IndexedWriter::FinishIndex() {
  ABSL_RETURN_IF_ERROR(Flush(0));
  // The offsets follow from the lengths, which are read back instead of kept.
  std::ifstream lengths(Partial(".idx"), std::ios::binary);
  lengths.seekg(kIndexHeaderBytes);
  for (int64_t i = 0, offset = 0; i < sequences_; ++i) {
    int32_t length = 0;
    if (!lengths.read(reinterpret_cast<char*>(&length), sizeof length)) {
      return formats::WriteError(Partial(".idx"), EIO);
    }
    AppendValue(index_buffer_, offset);
    offset += int64_t{length} * (wide_ ? 4 : 2);
    ABSL_RETURN_IF_ERROR(Flush(kBufferBytes));
  }
  for (int64_t i = 0, start = 0; i <= documents_; ++i) {
    AppendValue(index_buffer_, start);
    const auto other = other_sizes_.find(i);
    start += other == other_sizes_.end() ? 1 : other->second;
    ABSL_RETURN_IF_ERROR(Flush(kBufferBytes));
  }
  ABSL_RETURN_IF_ERROR(Flush(0));
  std::string header(kIndexMagic);
  AppendValue<uint64_t>(header, 1);
  AppendValue(header, wide_ ? kInt32 : kUint16);
  AppendValue(header, sequences_);
  AppendValue(header, documents_ + 1);
  return index_->WriteAt(0, header);
}

}  // namespace ballast::data
