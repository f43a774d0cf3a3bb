#include "formats/checkpoint/slice_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <optional>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/system/file_descriptor.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/output_file.h"
#include "layout/digest.h"
#include "layout/state_layout.h"
#include "nlohmann/json.hpp"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 4> kTypeNames = {"F32", "BF16", "I16", "U8"};
constexpr std::array<int64_t, 4> kTypeBytes = {4, 2, 2, 1};
constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr size_t kChecksumDigits = 8;

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

// With its length in front. `checksums` is in the order of the slices' data.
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
  std::string text = json.dump();
  text.resize(layout::RoundUp(std::ssize(text), kLengthBytes), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

// The library would convert a float of any size, which is undefined.
int64_t IntegerOf(const nlohmann::json& number) {
  if (!number.is_number_integer()) throw std::out_of_range("not an integer");
  return number;
}

// Throws if the entry is not shaped as `HeaderOf` makes them.
StoredSlice ParseEntry(const std::string& key, const nlohmann::json& entry) {
  const std::vector<std::string> box = absl::StrSplit(key, ':');
  const std::vector<std::string> parts = absl::StrSplit(box[0], absl::ByAnyChar("/@+"));
  const auto type = std::ranges::find(kTypeNames, entry.at("dtype").get<std::string>());
  StoredSlice stored{.slice = {.kind = parts.at(0),
                               .name = parts.at(1),
                               .first = std::stoll(parts.at(2)),
                               .count = IntegerOf(entry.at("shape").at(0)),
                               .type = static_cast<SliceType>(type - kTypeNames.begin()),
                               .phase = parts.size() > 3 ? std::stoll(parts[3]) : 0,
                               .width = box.size() > 1 ? std::stoll(box[1]) : 0,
                               .stride = box.size() > 1 ? std::stoll(box.at(2)) : 0},
                     .offset = IntegerOf(entry.at("data_offsets").at(0))};
  const Slice& slice = stored.slice;
  if (type == kTypeNames.end() || slice.count <= 0 || slice.count > kMaxSliceElements ||
      slice.first < 0 || slice.first > layout::kMaxTensorElements || slice.phase < 0 ||
      slice.phase >= layout::kBlock || slice.width < 0 || slice.stride < slice.width ||
      slice.stride > layout::kMaxTensorElements) {
    throw std::out_of_range(key);
  }
  return stored;
}

std::optional<std::vector<StoredSlice>> ParseHeader(std::string_view header,
                                                    int64_t file_bytes) try {
  const nlohmann::json json = nlohmann::json::parse(header.substr(kLengthBytes));
  std::vector<StoredSlice> slices;
  for (const auto& [key, entry] : json.items()) {
    if (key != "__metadata__") slices.push_back(ParseEntry(key, entry));
  }
  std::ranges::sort(slices, {}, &StoredSlice::offset);
  const std::string checksums = json.at("__metadata__").at("crc32c");
  int64_t end = 0;
  for (size_t i = 0; i < slices.size(); ++i) {
    if (slices[i].offset != end) return std::nullopt;
    end += slices[i].slice.bytes();
    slices[i].offset += std::ssize(header);
    slices[i].crc32c =
        std::stoul(checksums.substr(i * kChecksumDigits, kChecksumDigits), nullptr, 16);
  }
  return std::ssize(header) + end == file_bytes ? std::optional(std::move(slices)) : std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

absl::StatusOr<std::string> ReadAt(const fs::path& path, int64_t offset, int64_t count) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return ReadError(path, errno);
  std::string bytes(count, '\0');
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(file.get(), bytes.data() + done, count - done, offset + done);
    if (got == 0) return Damaged(path, "ends too soon");
    if (got < 0 && errno != EINTR) return ReadError(path, errno);
    done += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

}  // namespace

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
  // Wide types first, so that each slice is aligned.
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

absl::StatusOr<std::vector<StoredSlice>> ListSlices(const fs::path& checkpoint,
                                                    const v1::CheckpointManifest::File& file) {
  const fs::path path = checkpoint / file.name();
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return ReadError(path, errno);
  if (info.st_size != file.bytes()) {
    return Damaged(path, absl::StrFormat("has %d bytes instead of %d", info.st_size, file.bytes()));
  }
  ABSL_ASSIGN_OR_RETURN(std::string header, ReadAt(path, 0, kLengthBytes));
  int64_t length = 0;
  std::memcpy(&length, header.data(), kLengthBytes);
  if (length < 0 || length > std::min(kMaxHeaderBytes, file.bytes())) {
    return Damaged(path, "has no header");
  }
  ABSL_ASSIGN_OR_RETURN(header, ReadAt(path, 0, kLengthBytes + length));
  if (Checksum(header) != file.header_crc32c()) return Damaged(path, "fails its header's checksum");
  std::optional<std::vector<StoredSlice>> slices = ParseHeader(header, file.bytes());
  if (!slices) return Damaged(path, "has a header that does not describe it");
  return *std::move(slices);
}

absl::StatusOr<std::string> ReadSlice(const fs::path& path, const StoredSlice& stored) {
  ABSL_ASSIGN_OR_RETURN(std::string bytes, ReadAt(path, stored.offset, stored.slice.bytes()));
  if (Checksum(bytes) == stored.crc32c) return bytes;
  return Damaged(path, absl::StrCat("fails a checksum in ", Printable(stored.slice.name)));
}

}  // namespace ballast::checkpoint
