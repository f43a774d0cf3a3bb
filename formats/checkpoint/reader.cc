#include "formats/checkpoint/reader.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/assets.h"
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

// Returns -1 for a contiguous slice.
int64_t FirstColumnOf(const Slice& slice) {
  return slice.width > 0 ? slice.first % slice.stride : -1;
}

}  // namespace

Reader::Reader(fs::path checkpoint, v1::CheckpointManifest manifest, int rank)
    : checkpoint_(std::move(checkpoint)),
      manifest_(std::move(manifest)),
      rank_(rank % manifest_.files_size()),
      weights_files_{{manifest_.files().begin(), manifest_.files().end()}},
      optimizer_files_{{manifest_.optimizer_files().begin(), manifest_.optimizer_files().end()}} {}

absl::StatusOr<Reader> Reader::Open(fs::path checkpoint, int rank) {
  ABSL_ASSIGN_OR_RETURN(v1::CheckpointManifest manifest, ReadManifest(checkpoint));
  return Reader(std::move(checkpoint), std::move(manifest), rank);
}

absl::StatusOr<bool> Reader::Holds(std::string_view kind) {
  FileSet& files = FilesFor(kind);
  ABSL_RETURN_IF_ERROR(IndexFile(files, rank_));
  // A rank's shards may be all padding, but rank 0's never are.
  for (int rank = 0; files.kinds.empty() && rank < std::ssize(files.by_rank); ++rank)
    ABSL_RETURN_IF_ERROR(IndexFile(files, rank));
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
  ABSL_RETURN_IF_ERROR(IndexFile(files, rank_));
  if (const Location* location = FindIndexed(kind, name, element)) return location;
  // The first rank of each pipeline stage saves its expert biases.
  if (name.ends_with(".expert_bias")) {
    const int stages = std::max(1, manifest_.args().pipeline_model_parallel_size());
    ABSL_RETURN_IF_ERROR(
        IndexFile(files, rank_ - rank_ % std::max(1, manifest_.files_size() / stages)));
    if (const Location* location = FindIndexed(kind, name, element)) return location;
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> ranks, OtherRanksWith(name, element));
  for (const int rank : ranks) {
    ABSL_RETURN_IF_ERROR(IndexFile(files, rank));
    if (const Location* location = FindIndexed(kind, name, element)) return location;
  }
  return absl::FailedPreconditionError(
      absl::StrFormat("%s has no %s for element %d of %s, so it holds another model. Check --load.",
                      Quoted(checkpoint_.string()), kind, element, name));
}

absl::StatusOr<std::vector<int>> Reader::OtherRanksWith(const std::string& name, int64_t element) {
  if (manifest_.has_index() && !tensor_index_) {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadAsset(checkpoint_, manifest_.index()));
    v1::CheckpointIndex index;
    if (!index.ParseFromString(bytes))
      return Damaged(checkpoint_ / manifest_.index().name(), "is not an index");
    tensor_index_.emplace(index);
  }
  std::vector<int> ranks;
  if (tensor_index_) ranks = tensor_index_->RanksWith(name, element);
  // The index only saves time. Without its help, all files are searched.
  for (int i = 1; i < manifest_.files_size(); ++i)
    ranks.push_back((rank_ + i) % manifest_.files_size());
  return ranks;
}

Reader::FileSet& Reader::FilesFor(std::string_view kind) {
  return IsInWeightsFiles(kind) ? weights_files_ : optimizer_files_;
}

absl::Status Reader::IndexFile(FileSet& files, int rank) {
  if (rank < 0 || rank >= std::ssize(files.by_rank) || files.opened.contains(rank))
    return absl::OkStatus();
  const v1::CheckpointManifest::File& file = files.by_rank[rank];
  ABSL_ASSIGN_OR_RETURN(const std::vector<StoredSlice> slices, SlicesOf(file));
  for (const StoredSlice& stored : slices) {
    files.kinds.insert(stored.slice.kind);
    index_[{stored.slice.kind, stored.slice.name}][FirstColumnOf(stored.slice)].try_emplace(
        stored.slice.first, Location{&file, stored});
  }
  files.opened.insert(rank);
  return absl::OkStatus();
}

absl::StatusOr<const FileDescriptor*> Reader::DescriptorOf(
    const v1::CheckpointManifest::File& file) const {
  constexpr size_t kMaxOpenFiles = 128;
  if (!descriptors_.contains(file.name())) {
    if (descriptors_.size() == kMaxOpenFiles) descriptors_.clear();
    ABSL_ASSIGN_OR_RETURN(descriptors_[file.name()],
                          OpenSliceFile(checkpoint_ / file.name(), file));
  }
  return &descriptors_[file.name()];
}

absl::StatusOr<std::vector<StoredSlice>> Reader::SlicesOf(
    const v1::CheckpointManifest::File& file) const {
  ABSL_ASSIGN_OR_RETURN(const FileDescriptor* input, DescriptorOf(file));
  return ListSlices(*input, checkpoint_ / file.name(), file);
}

absl::StatusOr<std::string> Reader::BytesOf(const Location& location) const {
  ABSL_ASSIGN_OR_RETURN(const FileDescriptor* input, DescriptorOf(*location.file));
  return ReadSlice(*input, checkpoint_ / location.file->name(), location.stored);
}

absl::StatusOr<std::vector<float>> Reader::Decode(const Location& location) const {
  const Slice& slice = location.stored.slice;
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, BytesOf(location));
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
    return Damaged(checkpoint_ / location.file->name(),
                   absl::StrCat("lacks the bases of ", Printable(slice.name)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string base_bytes, BytesOf(*found));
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
  ABSL_RETURN_IF_ERROR(ReadAssets(checkpoint_, manifest_).status());
  if (manifest_.has_index()) {
    ABSL_RETURN_IF_ERROR(ReadAsset(checkpoint_, manifest_.index()).status());
  }
  std::map<std::string, uint64_t, std::less<>> digests = {{std::string(kMasters), 0},
                                                          {std::string(kEma), 0}};
  for (const auto* files : {&manifest_.files(), &manifest_.optimizer_files()}) {
    for (const v1::CheckpointManifest::File& file : *files) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<StoredSlice> slices, SlicesOf(file));
      for (const StoredSlice& stored : slices) {
        ABSL_ASSIGN_OR_RETURN(const std::string bytes, BytesOf({&file, stored}));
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
