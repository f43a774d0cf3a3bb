#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/system/file_descriptor.h"
#include "common/text.h"
#include "data/indexed_format.h"
#include "data/tokens.h"
#include "formats/files/text_file.h"

namespace ballast::data {
namespace {

constexpr int64_t kSequencesBetweenReleases = 1 << 19;

class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::string& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for ever.
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat info{};
    if (!file.valid() || fstat(file.get(), &info) != 0) return formats::FileError(path, errno);
    MappedFile mapped;
    mapped.size_ = info.st_size;
    if (info.st_size == 0) return mapped;
    void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
    if (data == MAP_FAILED) return formats::FileError(path, errno);
    mapped.data_.reset(static_cast<char*>(data),
                       [size = info.st_size](char* start) { munmap(start, size); });
    return mapped;
  }

  int64_t size() const { return size_; }
  const char* data() const { return data_.get(); }

  // Takes the pages that were read out of this process's resident memory. They stay in the cache.
  void Release() const { madvise(data_.get(), size_, MADV_DONTNEED); }

  // The format is little-endian and unaligned.
  template <typename Value>
  Value At(int64_t offset) const {
    Value value;
    std::memcpy(&value, data() + offset, sizeof value);
    return value;
  }

 private:
  std::shared_ptr<char> data_;
  int64_t size_ = 0;
};

struct IdType {
  int64_t bytes;
  int64_t (*read)(const MappedFile& file, int64_t offset);
};

template <typename Id>
constexpr IdType kIdType{sizeof(Id), [](const MappedFile& file, int64_t offset) -> int64_t {
                           return file.At<Id>(offset);
                         }};

class IndexedTokens final : public Tokens {
 public:
  IndexedTokens(MappedFile index, MappedFile data, IdType type, int64_t sequences,
                int64_t document_entries)
      : index_(std::move(index)),
        data_(std::move(data)),
        type_(type),
        sequences_(sequences),
        document_entries_(document_entries) {}

  // Says what is wrong, or returns "" if the sequences fill the .bin file exactly and in order.
  // Unless `whole`, it looks at the last sequence alone.
  std::string Inconsistency(bool whole) const {
    const int64_t first = whole ? 0 : std::max<int64_t>(0, sequences_ - 1);
    int64_t end = first > 0 ? std::clamp<int64_t>(ByteOffset(first), 0, data_.size()) : 0;
    for (int64_t i = first; i < sequences_; ++i) {
      const auto length = index_.At<int32_t>(kIndexHeaderBytes + 4 * i);
      if (length < 0 || ByteOffset(i) != end) {
        return absl::StrFormat("has a wrong length or offset for sequence %d", i);
      }
      end += length * type_.bytes;
      if (i % kSequencesBetweenReleases == 0) index_.Release();
    }
    index_.Release();
    if (end == data_.size()) return "";
    return absl::StrFormat("describes %d bytes, but the .bin file has %d", end, data_.size());
  }

  // Says what is wrong, or returns "" if the documents cover all the sequences in order.
  std::string DocumentInconsistency(bool whole) const {
    if (!has_documents()) return "";
    int64_t last = 0;
    for (int64_t i = whole ? 0 : document_entries_ - 1; i < document_entries_; ++i) {
      const int64_t start = FirstSequence(i);
      if (start < last || start > (i == 0 ? 0 : sequences_)) {
        return absl::StrFormat("has a wrong start for document %d", i);
      }
      last = start;
      if (i % kSequencesBetweenReleases == 0) index_.Release();
    }
    index_.Release();
    if (last == sequences_) return "";
    return absl::StrFormat("has %d sequences, but its documents hold %d", sequences_, last);
  }

  std::array<layout::Range, 3> Split(const layout::SplitShares& shares) const override {
    std::array<layout::Range, 3> ranges = layout::SplitRanges(shares, sequences_);
    for (layout::Range& range : ranges) range = {FirstToken(range.begin), FirstToken(range.end)};
    return ranges;
  }

  void Read(int64_t first, std::span<int64_t> ids) const override {
    for (int64_t& id : ids) id = type_.read(data_, first++ * type_.bytes);
  }

  void Release() const override {
    data_.Release();
    index_.Release();
  }

  int64_t size() const override { return data_.size() / type_.bytes; }
  int64_t documents() const override {
    return has_documents() ? document_entries_ - 1 : sequences_;
  }
  int64_t DocumentStart(int64_t document) const override {
    return FirstToken(has_documents() ? std::max<int64_t>(0, FirstSequence(document)) : document);
  }

 private:
  // Some writers leave the table at its first entry. Megatron trains on the sequences anyway.
  bool has_documents() const { return document_entries_ > 1; }
  int64_t FirstSequence(int64_t document) const {
    return index_.At<int64_t>(kIndexHeaderBytes + 12 * sequences_ + 8 * document);
  }
  int64_t ByteOffset(int64_t sequence) const {
    return index_.At<int64_t>(kIndexHeaderBytes + 4 * sequences_ + 8 * sequence);
  }

  int64_t FirstToken(int64_t sequence) const {
    return sequence < sequences_
               ? std::clamp<int64_t>(ByteOffset(sequence) / type_.bytes, 0, size())
               : size();
  }

  MappedFile index_;
  MappedFile data_;
  IdType type_;
  int64_t sequences_;
  int64_t document_entries_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tokens>> OpenIndexedTokens(const std::string& prefix,
                                                          bool checks_whole_index,
                                                          bool by_sequence) {
  const auto damaged = [&prefix](std::string_view what) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s %s. Copy or preprocess the data set again.", Quoted(prefix + ".idx"), what));
  };
  ABSL_ASSIGN_OR_RETURN(const MappedFile index, MappedFile::Open(prefix + ".idx"));
  ABSL_ASSIGN_OR_RETURN(const MappedFile data, MappedFile::Open(prefix + ".bin"));
  if (index.size() < kIndexHeaderBytes ||
      std::string_view(index.data(), kIndexMagic.size()) != kIndexMagic) {
    return damaged("is not a Megatron index");
  }
  if (const auto version = index.At<uint64_t>(9); version != 1) {
    return damaged(absl::StrFormat("has version %d, and only 1 is known", version));
  }
  const std::map<int, IdType> types = {{1, kIdType<uint8_t>}, {2, kIdType<int8_t>},
                                       {3, kIdType<int16_t>}, {4, kIdType<int32_t>},
                                       {5, kIdType<int64_t>}, {8, kIdType<uint16_t>}};
  const auto type = types.find(index.At<uint8_t>(17));
  if (type == types.end()) return damaged("does not hold integer tokens");

  const auto sequences = index.At<uint64_t>(18);
  const auto document_entries = index.At<uint64_t>(26);
  const auto body_bytes = static_cast<uint64_t>(index.size() - kIndexHeaderBytes);
  if (sequences > body_bytes / 12 || document_entries > (body_bytes - 12 * sequences) / 8) {
    return damaged("is cut short");
  }
  auto tokens = std::make_unique<IndexedTokens>(index, data, type->second, sequences,
                                                by_sequence ? 0 : document_entries);
  if (const std::string what = tokens->Inconsistency(checks_whole_index); !what.empty())
    return damaged(what);
  if (const std::string what = tokens->DocumentInconsistency(checks_whole_index); !what.empty()) {
    return damaged(what);
  }
  return tokens;
}

}  // namespace ballast::data
