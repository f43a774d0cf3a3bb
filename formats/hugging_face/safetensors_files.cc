#include "formats/hugging_face/safetensors_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/hugging_face/json_file.h"
#include "formats/safetensors/halves.h"
#include "nlohmann/json.hpp"

namespace ballast::hugging_face {
namespace {

namespace fs = std::filesystem;

absl::Status Damaged(const fs::path& file, std::string_view what) {
  return Refusal(file, absl::StrCat(what, ". Download or copy it again."));
}

// Without O_NONBLOCK, opening a named pipe would wait for ever.
FileDescriptor OpenFile(const fs::path& path) {
  return FileDescriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

// Makes a whole error of one from formats/safetensors.
absl::Status NameDamagedFile(const fs::path& file, absl::Status status) {
  return absl::IsDataLoss(status) ? Damaged(file, status.message()) : std::move(status);
}

bool IsGitLfsPointer(const FileDescriptor& file) {
  std::array<char, 8> start{};
  return pread(file.get(), start.data(), start.size(), 0) == std::ssize(start) &&
         std::string_view(start.data(), start.size()) == "version ";
}

}  // namespace

absl::StatusOr<SafetensorsFiles> SafetensorsFiles::Open(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](std::string_view name) { return fs::exists(folder / name, ignored); };
  SafetensorsFiles tensors;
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

absl::StatusOr<SafetensorsFiles> SafetensorsFiles::OpenOne(const fs::path& file) {
  SafetensorsFiles tensors;
  ABSL_ASSIGN_OR_RETURN(tensors.entries_, tensors.AddFile(file));
  return tensors;
}

absl::StatusOr<SafetensorsFiles::Entries> SafetensorsFiles::AddFile(const fs::path& path) {
  const FileDescriptor file = OpenFile(path);
  struct stat info{};
  if (!file.valid() && errno == ENOENT) return Refusal(path, "is missing. Download it.");
  if (!file.valid() || fstat(file.get(), &info) != 0) return formats::FileError(path, errno);
  if (!S_ISREG(info.st_mode)) return Damaged(path, "is not a regular file");
  if (IsGitLfsPointer(file)) {
    return Refusal(path, "is a Git LFS pointer. Fetch the weights with `git lfs pull`.");
  }
  const absl::StatusOr<std::string> text = safetensors::ReadHeader(file, path, info.st_size);
  if (!text.ok()) return NameDamagedFile(path, text.status());
  const absl::StatusOr<safetensors::Header> header = safetensors::ParseHeader(*text, info.st_size);
  if (!header.ok()) return NameDamagedFile(path, header.status());
  Entries entries;
  for (const auto& [name, tensor] : header->tensors) entries[name] = {tensor, files_.size()};
  files_.push_back(path);
  return entries;
}

absl::Status SafetensorsFiles::AddShards(const fs::path& index) {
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

const SafetensorsFiles::Entry* SafetensorsFiles::Find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

absl::Status SafetensorsFiles::ReadBytes(const Entry& entry, int64_t first,
                                         std::span<std::byte> bytes) {
  const fs::path& path = PathOf(entry);
  if (!open_.valid() || open_index_ != entry.file) {
    open_ = OpenFile(path);
    open_index_ = entry.file;
    if (!open_.valid()) return formats::FileError(path, errno);
  }
  return NameDamagedFile(path, safetensors::ReadAt(open_, path, entry.offset + first, bytes));
}

absl::Status SafetensorsFiles::Read(const Entry& entry, int64_t first, std::span<float> values) {
  const auto read = [&](auto elements) {
    return ReadBytes(entry, first * static_cast<int64_t>(sizeof(elements[0])),
                     std::as_writable_bytes(elements));
  };
  if (entry.dtype == "F32") return read(values);
  halves_.resize(values.size());
  ABSL_RETURN_IF_ERROR(read(std::span(halves_)));
  safetensors::WidenHalves(halves_, entry.dtype == "BF16", values);
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
