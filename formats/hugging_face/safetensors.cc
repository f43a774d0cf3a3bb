#include "formats/hugging_face/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/json_file.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {
namespace {

namespace fs = std::filesystem;
using Entry = Safetensors::Entry;

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr uint64_t kMaxNumber = uint64_t{1} << 60;

absl::Status Damaged(const fs::path& file, std::string_view what) {
  return Refusal(file, absl::StrCat(what, ". Download or copy it again."));
}

// Without O_NONBLOCK, opening a named pipe would wait for ever.
FileDescriptor OpenFile(const fs::path& path) {
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

absl::Status ReadAt(const FileDescriptor& file, const fs::path& path, int64_t offset,
                    std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t got = pread(file.get(), bytes.data(), bytes.size(), offset);
    if (got == 0) return Damaged(path, "is truncated");
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return formats::FileError(path, errno);
    bytes = bytes.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

std::optional<std::vector<int64_t>> NumbersAt(const nlohmann::json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> numbers;
  for (const nlohmann::json& number : *list) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > kMaxNumber) return std::nullopt;
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

std::optional<Entry> ParseEntry(const nlohmann::json& json) {
  const auto shape = NumbersAt(json, "shape");
  const auto offsets = NumbersAt(json, "data_offsets");
  const auto type = json.find("dtype");
  if (!shape || !offsets || offsets->size() != 2 || type == json.end() || !type->is_string()) {
    return std::nullopt;
  }
  Entry entry{.type = type->get<std::string>(),
              .shape = *shape,
              .offset = offsets->front(),
              .bytes = offsets->back() - offsets->front()};
  int64_t bytes = entry.type == "F32" ? 4 : 2;
  for (const int64_t size : entry.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  if (entry.bytes < 0 || (entry.is_readable() && entry.bytes != bytes)) return std::nullopt;
  return entry;
}

// The tensors must follow each other without a gap, up to the file's end.
absl::Status CheckCover(const fs::path& path, const std::map<std::string, Entry>& entries,
                        int64_t end, int64_t file_bytes) {
  std::vector<std::pair<int64_t, int64_t>> spans;
  spans.reserve(entries.size());
  for (const auto& [name, entry] : entries) spans.emplace_back(entry.offset, entry.bytes);
  std::ranges::sort(spans);
  for (const auto& [offset, bytes] : spans) {
    if (offset != end) return Damaged(path, "has tensors that overlap or leave a gap");
    end += bytes;
  }
  if (end == file_bytes) return absl::OkStatus();
  return Damaged(
      path, absl::StrFormat("%s: it has %d bytes, and its header describes %d",
                            file_bytes < end ? "is truncated" : "is too long", file_bytes, end));
}

absl::StatusOr<std::string> ReadHeader(const FileDescriptor& file, const fs::path& path,
                                       int64_t file_bytes) {
  int64_t length = 0;
  ABSL_RETURN_IF_ERROR(ReadAt(file, path, 0, std::as_writable_bytes(std::span(&length, 1))));
  if (length == std::bit_cast<int64_t>(std::array{'v', 'e', 'r', 's', 'i', 'o', 'n', ' '})) {
    return Refusal(path, "is a Git LFS pointer. Fetch the weights with `git lfs pull`.");
  }
  if (length < 0 || length > kMaxHeaderBytes) return Damaged(path, "has no safetensors header");
  if (kLengthBytes + length > file_bytes) return Damaged(path, "is truncated");
  std::string header(length, '\0');
  ABSL_RETURN_IF_ERROR(ReadAt(file, path, kLengthBytes, std::as_writable_bytes(std::span(header))));
  return header;
}

float WidenBf16(uint32_t half) { return std::bit_cast<float>(half << 16); }

float WidenF16(uint32_t half) {
  const uint32_t rest = half & 0x7FFF;
  uint32_t bits =
      (rest << 13) + (rest >= 0x7C00 ? 224U << 23 : 112U << 23);  // The exponents' bias.
  if (rest < 0x400) bits = std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>((half & 0x8000) << 16 | bits);
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Open(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  Safetensors tensors;
  if (has(kWeightsName)) {
    ABSL_ASSIGN_OR_RETURN(tensors.entries_, tensors.AddFile(folder / kWeightsName));
  } else if (has(kIndexName)) {
    ABSL_RETURN_IF_ERROR(tensors.AddShards(folder / kIndexName));
  } else if (has("pytorch_model.bin") || has("pytorch_model.bin.index.json")) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(folder.string()),
        " has only pickled weights (pytorch_model.bin), which can run code and are never read. "
        "Download the safetensors files, or save the model again with transformers."));
  } else {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(folder.string()), " has neither ",
                                                   kWeightsName, " nor ", kIndexName,
                                                   ". Download the weights too."));
  }
  return tensors;
}

absl::StatusOr<Safetensors::Entries> Safetensors::AddFile(const fs::path& path) {
  const FileDescriptor file = OpenFile(path);
  struct stat info{};
  if (!file.valid() && errno == ENOENT) return Refusal(path, "is missing. Download it.");
  if (!file.valid() || fstat(file.get(), &info) != 0) return formats::FileError(path, errno);
  if (!S_ISREG(info.st_mode)) return Damaged(path, "is not a regular file");
  ABSL_ASSIGN_OR_RETURN(const std::string header, ReadHeader(file, path, info.st_size));
  const absl::StatusOr<nlohmann::json> json = ParseObject(header);
  if (!json.ok()) return Damaged(path, absl::StrCat("has a header that ", json.status().message()));

  const int64_t start = kLengthBytes + std::ssize(header);
  Entries entries;
  for (const auto& [name, description] : json->items()) {
    if (name == "__metadata__") continue;
    std::optional<Entry> entry = ParseEntry(description);
    if (!entry) {
      return Damaged(path, "has a type, shape and offsets that disagree for " + Quoted(name));
    }
    entry->offset += start;
    entry->file = files_.size();
    entries[name] = *std::move(entry);
  }
  ABSL_RETURN_IF_ERROR(CheckCover(path, entries, start, info.st_size));
  files_.push_back(path);
  return entries;
}

absl::Status Safetensors::AddShards(const fs::path& index) {
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json json, ReadObject(index));
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object()) return Damaged(index, "has no weight_map");
  std::map<std::string, Entries> shards;
  for (const auto& [name, value] : map->items()) {
    const std::string shard = value.is_string() ? value.get<std::string>() : "";
    if (!shard.ends_with(".safetensors") || shard.find('/') != std::string::npos ||
        shard.find('\0') != std::string::npos) {
      return Damaged(index, absl::StrCat("puts ", Quoted(name), " in ", Quoted(shard),
                                         ", which is not a safetensors file of this folder"));
    }
    const fs::path path = index.parent_path() / shard;
    if (!shards.contains(shard)) {
      ABSL_ASSIGN_OR_RETURN(shards[shard], AddFile(path));
    }
    auto entry = shards[shard].extract(name);
    if (entry.empty())
      return Damaged(path, "lacks " + Quoted(name) + ", which the index puts there");
    entries_.insert(std::move(entry));
  }
  return absl::OkStatus();
}

const Entry* Safetensors::Find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

absl::Status Safetensors::Read(const Entry& entry, int64_t first, std::span<float> values) {
  const fs::path& path = PathOf(entry);
  if (!open_.valid() || open_index_ != entry.file) {
    open_ = OpenFile(path);
    open_index_ = entry.file;
    if (!open_.valid()) return formats::FileError(path, errno);
  }
  if (entry.type == "F32") {
    return ReadAt(open_, path, entry.offset + 4 * first, std::as_writable_bytes(values));
  }
  halves_.resize(values.size());
  ABSL_RETURN_IF_ERROR(
      ReadAt(open_, path, entry.offset + 2 * first, std::as_writable_bytes(std::span(halves_))));
  if (entry.type == "BF16") {
    std::ranges::transform(halves_, values.begin(), [](uint16_t half) { return WidenBf16(half); });
  } else {
    std::ranges::transform(halves_, values.begin(), [](uint16_t half) { return WidenF16(half); });
  }
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
