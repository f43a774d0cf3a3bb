#include "formats/checkpoint/slice_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <stdexcept>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/system/file_descriptor.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/output_file.h"
#include "formats/safetensors/header.h"
#include "layout/digest.h"
#include "layout/state_layout.h"
#include "nlohmann/json.hpp"
#include "plan/config/optimizer.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 4> kTypeNames = {"F32", "BF16", "I16", "U8"};
constexpr std::array<int64_t, 4> kTypeBytes = {4, 2, 2, 1};
constexpr size_t kChecksumDigits = 8;

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

// `checksums` has eight hex digits for each slice, in the order of the slices' data.
std::string HeaderOf(const std::vector<SliceSource>& sources, const std::string& checksums) {
  nlohmann::json json = {{"__metadata__", {{"format", "pt"}, {"crc32c", checksums}}}};
  int64_t offset = 0;
  for (const auto& [slice, bytes] : sources) {
    std::string key = absl::StrCat(slice.kind, "/", slice.name, "@", slice.first);
    if (slice.phase > 0) absl::StrAppend(&key, "+", slice.phase);
    if (slice.width > 0) absl::StrAppend(&key, ":", slice.width, ":", slice.stride);
    json[key] = {{"dtype", kTypeNames[static_cast<size_t>(slice.type)]},
                 {"shape", {slice.count}},
                 {"data_offsets", {offset, offset + slice.bytes()}}};
    offset += slice.bytes();
  }
  return safetensors::FrameHeader(json.dump());
}

// Throws if the tensor is not one that `HeaderOf` could have described.
Slice ParseSlice(const std::string& key, const safetensors::TensorInfo& tensor) {
  const std::vector<std::string> strided = absl::StrSplit(key, ':');
  const std::vector<std::string> fields = absl::StrSplit(strided[0], absl::ByAnyChar("/@+"));
  const auto type = std::ranges::find(kTypeNames, tensor.dtype);
  Slice slice{.kind = fields.at(0),
              .name = fields.at(1),
              .first = std::stoll(fields.at(2)),
              .count = tensor.shape.at(0),
              .type = static_cast<SliceType>(type - kTypeNames.begin()),
              .phase = fields.size() > 3 ? std::stoll(fields[3]) : 0,
              .width = strided.size() > 1 ? std::stoll(strided[1]) : 0,
              .stride = strided.size() > 1 ? std::stoll(strided.at(2)) : 0};
  if (type == kTypeNames.end() || slice.count <= 0 || slice.count > kMaxSliceElements ||
      slice.bytes() != tensor.bytes || slice.first < 0 ||
      slice.first > layout::kMaxTensorElements || slice.phase < 0 ||
      slice.phase >= layout::kBlockElements || slice.width < 0 || slice.stride < slice.width ||
      slice.stride > layout::kMaxTensorElements) {
    throw std::out_of_range(key);
  }
  return slice;
}

// Returns the slices in the order of their data, or nothing if a key or checksum is malformed.
std::optional<std::vector<StoredSlice>> StoredSlicesOf(const safetensors::Header& header) try {
  std::vector<StoredSlice> slices;
  slices.reserve(header.tensors.size());
  for (const auto& [key, tensor] : header.tensors) {
    slices.push_back({.slice = ParseSlice(key, tensor), .offset = tensor.offset});
  }
  std::ranges::sort(slices, {}, &StoredSlice::offset);
  const std::string& checksums = header.metadata.at("crc32c");
  for (size_t i = 0; i < slices.size(); ++i) {
    slices[i].crc32c =
        std::stoul(checksums.substr(i * kChecksumDigits, kChecksumDigits), nullptr, 16);
  }
  return slices;
} catch (const std::exception&) {
  return std::nullopt;
}

// Makes a whole error of one from formats/safetensors.
absl::Status NameDamagedFile(const fs::path& file, absl::Status status) {
  return absl::IsDataLoss(status) ? Damaged(file, status.message()) : std::move(status);
}

}  // namespace

bool IsInWeightsFiles(std::string_view kind) {
  const StateArray* array = FindStateArray(absl::StripSuffix(kind, kBasesSuffix));
  return array != nullptr ? array->holds_weights : kind == kMasters;
}

int64_t Slice::bytes() const { return count * kTypeBytes[static_cast<size_t>(type)]; }

layout::Range Slice::RunFrom(int64_t element) const {
  const int64_t offset = element - first;
  if (offset < 0) return {};
  if (width == 0) return {offset, count};
  const int64_t row = offset / stride * width;
  return {row + offset % stride, std::min(row + width, count)};
}

uint64_t Slice::Digest(std::span<const float> values) const {
  uint64_t sum = 0;
  for (int64_t element = first; !values.empty(); element += stride) {
    const size_t run = width > 0 ? std::min<size_t>(width, values.size()) : values.size();
    sum += layout::DigestOf(name, element, values.first(run));
    values = values.subspan(run);
  }
  return sum;
}

absl::StatusOr<v1::CheckpointManifest::File> WriteSliceFile(
    const fs::path& path, std::vector<SliceSource> sources,
    const std::function<void()>& on_progress) {
  // Wider types come first, so that each slice is aligned to its element size.
  std::ranges::stable_sort(sources, {},
                           [](const SliceSource& source) { return source.slice.type; });
  ABSL_ASSIGN_OR_RETURN(formats::OutputFile file, formats::OutputFile::Create(path));
  // The header is written again once the checksums are known, so the data is read only once.
  ABSL_RETURN_IF_ERROR(
      file.Write(HeaderOf(sources, std::string(sources.size() * kChecksumDigits, '0'))));
  std::string checksums;
  std::string scratch;
  for (const SliceSource& source : sources) {
    const std::string_view bytes = source.bytes(scratch);
    absl::StrAppendFormat(&checksums, "%08x", Checksum(bytes));
    ABSL_RETURN_IF_ERROR(file.Write(bytes));
    on_progress();
  }
  const std::string header = HeaderOf(sources, checksums);
  ABSL_RETURN_IF_ERROR(file.WriteAt(0, header));
  ABSL_RETURN_IF_ERROR(file.Sync());
  v1::CheckpointManifest::File entry;
  entry.set_name(path.filename().string());
  entry.set_bytes(file.size());
  entry.set_header_crc32c(Checksum(header));
  return entry;
}

absl::StatusOr<FileDescriptor> OpenSliceFile(const fs::path& path,
                                             const v1::CheckpointManifest::File& file) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return ReadError(path, errno);
  if (!S_ISREG(info.st_mode) || info.st_size != file.bytes()) {
    return Damaged(path, absl::StrFormat("has %d bytes instead of %d", info.st_size, file.bytes()));
  }
  FileDescriptor input(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!input.valid()) return ReadError(path, errno);
  return input;
}

absl::StatusOr<std::vector<StoredSlice>> ListSlices(const FileDescriptor& input,
                                                    const fs::path& path,
                                                    const v1::CheckpointManifest::File& file) {
  const absl::StatusOr<std::string> text = safetensors::ReadHeader(input, path, file.bytes());
  if (!text.ok()) return NameDamagedFile(path, text.status());
  if (Checksum(*text) != file.header_crc32c()) return Damaged(path, "fails its header's checksum");
  const absl::StatusOr<safetensors::Header> header = safetensors::ParseHeader(*text, file.bytes());
  if (!header.ok()) return NameDamagedFile(path, header.status());
  std::optional<std::vector<StoredSlice>> slices = StoredSlicesOf(*header);
  if (!slices) return Damaged(path, "has a header that does not describe it");
  return *std::move(slices);
}

absl::StatusOr<std::string> ReadSlice(const FileDescriptor& input, const fs::path& path,
                                      const StoredSlice& stored) {
  std::string bytes(stored.slice.bytes(), '\0');
  ABSL_RETURN_IF_ERROR(NameDamagedFile(
      path,
      safetensors::ReadAt(input, path, stored.offset, std::as_writable_bytes(std::span(bytes)))));
  if (Checksum(bytes) == stored.crc32c) return bytes;
  return Damaged(path, absl::StrCat("fails a checksum in ", Printable(stored.slice.name)));
}

}  // namespace ballast::checkpoint
