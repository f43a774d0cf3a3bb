#include "formats/megatron/archive.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/system/file_descriptor.h"
#include "formats/files/text_file.h"
#include "formats/megatron/refusal.h"

namespace ballast::megatron {
namespace {

absl::Status ZipError(const ArchivePlace& place, zip_error_t* error) {
  if (zip_error_code_zip(error) == ZIP_ER_READ && zip_error_system_type(error) == ZIP_ET_SYS &&
      zip_error_code_system(error) != 0) {
    return formats::FileError(place.file, zip_error_code_system(error));
  }
  return Damaged(place.file, absl::StrFormat("has no whole archive of torch.save's at byte %d: %s",
                                             place.offset, Printable(zip_error_strerror(error))));
}

absl::StatusOr<zip_t*> OpenZip(const ArchivePlace& place, int64_t length) {
  FileDescriptor file(open(place.file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  FILE* const stream = file.valid() ? fdopen(file.get(), "rb") : nullptr;
  if (stream == nullptr) return formats::FileError(place.file, errno);
  file.Release();
  // A buffer would read past the end of each row of a rank's share.
  setvbuf(stream, nullptr, _IONBF, 0);
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = zip_source_filep_create(stream, place.offset, length, &error);
  zip_t* const opened =
      source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  absl::Status status = opened != nullptr ? absl::OkStatus() : ZipError(place, &error);
  zip_error_fini(&error);
  if (opened != nullptr) return opened;
  if (source == nullptr) fclose(stream);
  zip_source_free(source);
  return status;
}

}  // namespace

absl::StatusOr<int64_t> SizeOfFile(const std::filesystem::path& file) {
  struct stat info{};
  if (stat(file.c_str(), &info) != 0) {
    const int error = errno;
    return error == ENOENT || error == ENOTDIR ? Damaged(file, "is missing")
                                               : formats::FileError(file, error);
  }
  if (!S_ISREG(info.st_mode)) return Damaged(file, "is not a regular file");
  return info.st_size;
}

void Archive::Closer::operator()(zip* archive) const { zip_discard(archive); }

void Archive::Closer::operator()(zip_file* file) const { zip_fclose(file); }

absl::StatusOr<std::unique_ptr<Archive>> Archive::Open(const ArchivePlace& place) {
  ABSL_ASSIGN_OR_RETURN(const int64_t file_size, SizeOfFile(place.file));
  if (file_size == 0 || place.offset + place.length > file_size)
    return Damaged(place.file, "is truncated");
  auto archive = std::make_unique<Archive>();
  archive->place_ = place;
  archive->size_ = place.length > 0 ? place.length : file_size;
  ABSL_ASSIGN_OR_RETURN(zip_t* const opened, OpenZip(place, archive->size_));
  archive->zip_.reset(opened);
  if (const char* const first = zip_get_name(opened, 0, ZIP_FL_ENC_RAW)) {
    const std::string_view name = first;
    archive->folder_ = name.substr(0, name.find('/') + 1);
  }
  return archive;
}

absl::StatusOr<Archive::Entry*> Archive::Find(const std::string& name) {
  if (const auto found = entries_.find(name); found != entries_.end()) return &found->second;
  zip_stat_t info;
  if (zip_stat(zip_.get(), (folder_ + name).c_str(), ZIP_FL_ENC_RAW, &info) != 0)
    return Damaged(place_.file, absl::StrCat("lacks the entry ", Quoted(name)));
  if (info.comp_method != ZIP_CM_STORE || info.encryption_method != ZIP_EM_NONE) {
    return Refusal(place_.file,
                   absl::StrFormat("has %s compressed or encrypted, which torch.save never does. "
                                   "Use the file as Megatron wrote it.",
                                   Quoted(name)));
  }
  if (info.size != info.comp_size || info.size > static_cast<uint64_t>(size_))
    return Damaged(place_.file, absl::StrCat("gives a false size for ", Quoted(name)));
  return &(entries_[name] = {info.index, static_cast<int64_t>(info.size), info.crc});
}

std::string Archive::StorageName(std::string_view key) { return absl::StrCat("data/", key); }

absl::StatusOr<int64_t> Archive::SizeOf(const std::string& name) {
  ABSL_ASSIGN_OR_RETURN(const Entry* entry, Find(name));
  return entry->size;
}

absl::Status Archive::Read(const std::string& name, int64_t offset, std::span<std::byte> bytes) {
  ABSL_ASSIGN_OR_RETURN(Entry* const entry, Find(name));
  if (offset + std::ssize(bytes) > entry->size)
    return Damaged(place_.file, absl::StrCat("has too few bytes in ", Quoted(name)));
  if (bytes.empty()) return absl::OkStatus();
  if (!entry->file) entry->file.reset(zip_fopen_index(zip_.get(), entry->index, 0));
  zip_file* const file = entry->file.get();
  if (file == nullptr) return ZipError(place_, zip_get_error(zip_.get()));
  if (zip_fseek(file, offset, SEEK_SET) != 0 ||
      zip_fread(file, bytes.data(), bytes.size()) != std::ssize(bytes)) {
    // libzip keeps an entry's error, and a read that is tried again must start afresh.
    const auto failed = std::move(entry->file);
    return ZipError(place_, zip_file_get_error(file));
  }
  entry->read.Add(offset, bytes);
  const std::optional<uint32_t> crc = entry->read.Whole(entry->size);
  if (crc) entry->file.reset();
  // torch.save writes 0 if it was told to compute no checksums.
  if (!crc || *crc == entry->crc || entry->crc == 0) return absl::OkStatus();
  return Damaged(place_.file, absl::StrFormat("fails the checksum of %s in its archive at byte %d",
                                              Quoted(name), place_.offset));
}

absl::StatusOr<Pickle> Archive::ReadPickle() {
  if (std::string order(6, ' '); Find("byteorder").ok()) {
    absl::Status read = Read("byteorder", 0, std::as_writable_bytes(std::span(order)));
    if (absl::IsUnavailable(read)) return read;
    if (order != "little") return Damaged(place_.file, "is not marked as little-endian");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOf("data.pkl"));
  if (size > kMaxPickleBytes) {
    return Damaged(place_.file,
                   absl::StrCat("has a pickle above the limit of ", FormatBytes(kMaxPickleBytes)));
  }
  std::string bytes(size, '\0');
  ABSL_RETURN_IF_ERROR(Read("data.pkl", 0, std::as_writable_bytes(std::span(bytes))));
  absl::StatusOr<Pickle> pickle = Pickle::Parse(std::move(bytes));
  if (!pickle.ok()) return Damaged(place_.file, pickle.status().message());
  return pickle;
}

absl::Status Archive::Verify(const std::string& name) {
  constexpr int64_t kBlockBytes = 1 << 20;
  ABSL_ASSIGN_OR_RETURN(Entry* const entry, Find(name));
  if (entry->read.Whole(entry->size) == entry->crc) return absl::OkStatus();
  entry->read = {};
  std::vector<std::byte> block;
  for (int64_t offset = 0; offset < entry->size; offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, entry->size - offset));
    ABSL_RETURN_IF_ERROR(Read(name, offset, block));
  }
  return absl::OkStatus();
}

absl::Status Archive::VerifyAll() {
  int64_t total = 0;
  for (int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    const char* const path = zip_get_name(zip_.get(), i, ZIP_FL_ENC_RAW);
    if (path == nullptr || !std::string_view(path).starts_with(folder_)) continue;
    const std::string name = path + folder_.size();
    ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOf(name));
    total += size;
    if (total > size_) return Damaged(place_.file, "has entries that overlap");
    ABSL_RETURN_IF_ERROR(Verify(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<Archive*> OpenArchives::At(const ArchivePlace& place) {
  constexpr size_t kMaxOpenArchives = 128;
  const auto found = std::ranges::find(archives_, place, &Archive::place);
  if (found != archives_.end()) {
    archives_.splice(archives_.begin(), archives_, found);
  } else {
    if (archives_.size() == kMaxOpenArchives) archives_.pop_back();
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Archive> opened, Archive::Open(place));
    archives_.push_front(std::move(opened));
  }
  return archives_.front().get();
}

}  // namespace ballast::megatron
