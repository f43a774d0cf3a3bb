#include "formats/checkpoint/reader.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "layout/state_format.h"
#include "plan/config/optimizer.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

template <typename Number>
std::vector<Number> NumbersOf(const std::string& bytes) {
  std::vector<Number> numbers(bytes.size() / sizeof(Number));
  std::memcpy(numbers.data(), bytes.data(), numbers.size() * sizeof(Number));
  return numbers;
}

template <typename Files>
std::vector<v1::CheckpointManifest::File> InOrderOfOpening(const Files& files, int rank) {
  std::vector<v1::CheckpointManifest::File> order(files.begin(), files.end());
  if (!order.empty()) std::ranges::rotate(order, order.begin() + rank % std::ssize(order));
  std::ranges::reverse(order);
  return order;
}

// Returns -1 for a contiguous slice.
int64_t FirstColumnOf(const Slice& slice) {
  return slice.width > 0 ? slice.first % slice.stride : -1;
}

}  // namespace

Reader::Reader(fs::path checkpoint, v1::CheckpointManifest manifest, int rank)
    : checkpoint_(std::move(checkpoint)),
      manifest_(std::move(manifest)),
      weights_files_{InOrderOfOpening(manifest_.files(), rank)},
      optimizer_files_{InOrderOfOpening(manifest_.optimizer_files(), rank)} {}

absl::StatusOr<Reader> Reader::Open(fs::path checkpoint, int rank) {
  ABSL_ASSIGN_OR_RETURN(v1::CheckpointManifest manifest, ReadManifest(checkpoint));
  return Reader(std::move(checkpoint), std::move(manifest), rank);
}

absl::StatusOr<bool> Reader::Holds(std::string_view kind) {
  FileSet& files = FilesFor(kind);
  while (files.kinds.empty() && !files.unopened.empty()) ABSL_RETURN_IF_ERROR(IndexNextFile(files));
  return files.kinds.contains(kind);
}

absl::Status Reader::Read(std::string_view kind, const std::string& name, int64_t first,
                          std::span<float> values) {
  Decoded& last = last_read_[std::string(kind)];
  if (last.name != name) last = {name};
  while (!values.empty()) {
    ABSL_ASSIGN_OR_RETURN(const Location* location, Find(kind, name, first));
    // One row may cross the column shards of several ranks, so a slice of each stays decoded.
    auto& [kept, decoded] = last.slices[FirstColumnOf(location->stored.slice)];
    if (kept != location) {
      ABSL_ASSIGN_OR_RETURN(decoded, Decode(*location));
      kept = location;
    }
    const layout::Range run = location->stored.slice.RunFrom(first);
    const std::span rest = std::span(decoded).subspan(run.begin, run.size());
    const size_t count = std::min(rest.size(), values.size());
    std::copy_n(rest.begin(), count, values.begin());
    values = values.subspan(count);
    first += static_cast<int64_t>(count);
  }
  return absl::OkStatus();
}

const Reader::Location* Reader::FindIndexed(std::string_view kind, const std::string& name,
                                            int64_t element) const {
  const auto tensor = index_.find({std::string(kind), name});
  if (tensor == index_.end()) return nullptr;
  for (const auto& [column, shard] : tensor->second) {
    const auto after = shard.upper_bound(element);
    if (after == shard.begin()) continue;
    const Location& location = std::prev(after)->second;
    if (!location.stored.slice.RunFrom(element).empty()) return &location;
  }
  return nullptr;
}

absl::StatusOr<const Reader::Location*> Reader::Find(std::string_view kind, const std::string& name,
                                                     int64_t element) {
  FileSet& files = FilesFor(kind);
  while (true) {
    if (const Location* location = FindIndexed(kind, name, element)) return location;
    if (files.unopened.empty()) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "%s has no %s for element %d of %s, so it holds another model. Check --load.",
          Quoted(checkpoint_.string()), kind, element, name));
    }
    ABSL_RETURN_IF_ERROR(IndexNextFile(files));
  }
}

Reader::FileSet& Reader::FilesFor(std::string_view kind) {
  return IsInWeightsFiles(kind) ? weights_files_ : optimizer_files_;
}

absl::Status Reader::IndexNextFile(FileSet& files) {
  const v1::CheckpointManifest::File& file = files.unopened.back();
  ABSL_ASSIGN_OR_RETURN(const std::vector<StoredSlice> slices, ListSlices(checkpoint_, file));
  for (const StoredSlice& stored : slices) {
    files.kinds.insert(stored.slice.kind);
    index_[{stored.slice.kind, stored.slice.name}][FirstColumnOf(stored.slice)].try_emplace(
        stored.slice.first, Location{checkpoint_ / file.name(), stored});
  }
  files.unopened.pop_back();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<float>> Reader::Decode(const Location& location) const {
  const Slice& slice = location.stored.slice;
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadSlice(location.file, location.stored));
  if (slice.type == SliceType::kF32) return NumbersOf<float>(bytes);
  std::vector<float> values(slice.count);
  if (slice.type == SliceType::kBf16) {
    std::ranges::transform(NumbersOf<uint16_t>(bytes), values.begin(),
                           [](uint32_t half) { return std::bit_cast<float>(half << 16); });
    return values;
  }
  const Location* found =
      FindIndexed(absl::StrCat(slice.kind, kBasesSuffix), slice.name, slice.first);
  if (slice.type != SliceType::kU8 || found == nullptr ||
      found->stored.slice.type != SliceType::kI16 ||
      found->stored.slice.phase + slice.count >
          found->stored.slice.count * layout::kBlockElements) {
    return Damaged(location.file, absl::StrCat("lacks the bases of ", Printable(slice.name)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string base_bytes, ReadSlice(found->file, found->stored));
  const std::vector<int16_t> bases = NumbersOf<int16_t>(base_bytes);
  const StateArray* array = FindStateArray(slice.kind);
  const bool is_signed = array != nullptr && array->is_signed;
  for (int64_t i = 0; i < slice.count; ++i) {
    values[i] = layout::WidenFp8(static_cast<uint8_t>(bytes[i]),
                                 bases[(found->stored.slice.phase + i) / layout::kBlockElements],
                                 is_signed);
  }
  return values;
}

absl::Status Reader::Verify() const {
  std::map<std::string, uint64_t, std::less<>> digests = {{std::string(kMasters), 0},
                                                          {std::string(kEma), 0}};
  for (const auto* files : {&manifest_.files(), &manifest_.optimizer_files()}) {
    for (const v1::CheckpointManifest::File& file : *files) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<StoredSlice> slices, ListSlices(checkpoint_, file));
      for (const StoredSlice& stored : slices) {
        ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                              ReadSlice(checkpoint_ / file.name(), stored));
        const auto digest = digests.find(stored.slice.kind);
        if (digest == digests.end()) continue;
        digest->second += stored.slice.Digest(NumbersOf<float>(bytes));
      }
    }
  }
  const bool ema_matches = !manifest_.has_ema_digest() ||
                           DigestText(digests.find(kEma)->second) == manifest_.ema_digest();
  if (DigestText(digests.find(kMasters)->second) == manifest_.weights_digest() && ema_matches) {
    return absl::OkStatus();
  }
  return Damaged(checkpoint_, "holds other weights than its manifest says");
}

}  // namespace ballast::checkpoint
