#include "formats/megatron/dist_index.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "formats/files/text_file.h"
#include "formats/megatron/folder.h"
#include "formats/megatron/refusal.h"

namespace ballast::megatron {
namespace {

constexpr size_t kMaxDistKeyBytes = 512;
constexpr size_t kMaxDistItems = 1 << 21;

class DistIndexReader {
 public:
  explicit DistIndexReader(const std::filesystem::path& folder)
      : folder_(folder), file_(folder / kMetadataName) {}

  absl::StatusOr<DistIndex> Read(const Value& metadata) && {
    const std::vector<Value::Pair> described = metadata["state_dict_metadata"].Entries();
    const std::vector<Value::Pair> stored = metadata["storage_data"].Entries();
    if (described.empty() || stored.empty())
      return Damaged(file_, "is not the metadata of a distributed checkpoint");
    if (described.size() > kMaxDistItems || stored.size() > kMaxDistItems)
      return Damaged(file_, absl::StrCat("has more than the limit of ", kMaxDistItems, " chunks"));
    for (const auto& [index, info] : stored) ABSL_RETURN_IF_ERROR(AddItem(*index, *info));
    ABSL_RETURN_IF_ERROR(CheckItemsAreApart());
    for (const auto& [key, entry] : described) ABSL_RETURN_IF_ERROR(AddEntry(key->text, *entry));
    return std::move(index_);
  }

 private:
  absl::Status Faulty(std::string_view key, std::string_view what) const {
    return Damaged(file_, absl::StrCat("says that ", Quoted(key), " ", what));
  }

  absl::Status AddItem(const Value& index, const Value& info) {
    const std::string_view key = index["fqn"].text;
    const std::string_view name = info["relative_path"].text;
    if (name.empty() || name.size() > 255 || name.starts_with('.') ||
        name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
      return Faulty(key, absl::StrCat("is in ", Quoted(name), ", which is no file of its folder"));
    }
    if (!info["transform_descriptors"].items.empty()) {
      return Refusal(file_, absl::StrCat("says that ", Quoted(key),
                                         " is compressed or transformed. Save it without that."));
    }
    const std::optional<int64_t> offset = info["offset"].Count();
    const int64_t length = info["length"].Count().value_or(0);
    if (!offset || length == 0 || key.size() > kMaxDistKeyBytes)
      return Faulty(key, "has no place in its file");
    auto& [path, end] = *index_.files.try_emplace(folder_ / name).first;
    end = std::max(end, *offset + length);
    items_[{key, SizesIn(index["offset"]).value_or(Sizes())}] = {&path, *offset, length};
    return absl::OkStatus();
  }

  // Items that shared their bytes would let a small file stand for a model of any size.
  absl::Status CheckItemsAreApart() const {
    std::map<std::pair<const std::filesystem::path*, int64_t>, int64_t> ends;
    for (const auto& [key, item] : items_) {
      if (!ends.try_emplace({item.file, item.offset}, item.offset + item.length).second)
        return Faulty(key.first, "shares its bytes with another item");
    }
    for (const auto& [key, item] : items_) {
      const auto next = ends.upper_bound({item.file, item.offset});
      if (next != ends.end() && next->first < std::pair(item.file, item.offset + item.length))
        return Faulty(key.first, "shares its bytes with another item");
    }
    return absl::OkStatus();
  }

  // Each item serves once, which bounds the work by their number.
  std::optional<DistItem> TakeItem(std::string_view key, const Sizes& offsets) {
    const auto node = items_.extract({key, offsets});
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

  absl::Status AddEntry(std::string_view key, const Value& entry) {
    if (key.size() > kMaxDistKeyBytes) return Faulty(key, "is a tensor's name, which is too long");
    if (entry.text == "BytesStorageMetadata") {
      if (const auto item = TakeItem(key, {})) index_.objects[std::string(key)] = *item;
      return absl::OkStatus();
    }
    const std::optional<Sizes> sizes = SizesIn(entry["size"]);
    if (!sizes || !ElementsOf(*sizes)) return Faulty(key, "has no shape");
    const auto [added, is_new] = index_.tensors.try_emplace(std::string(key), DistTensor{*sizes});
    if (!is_new) return Faulty(key, "is two tensors");
    DistTensor& tensor = added->second;
    // The properties are a tuple in later releases of PyTorch, and attributes in earlier ones.
    const Value& properties = entry["properties"];
    const bool is_tuple = properties.state != nullptr && properties.Attributes().is_none();
    const Value& type = is_tuple ? properties.state->At(0) : properties["dtype"];
    tensor.is_float =
        type.Is("torch", "float32") || type.Is("torch", "bfloat16") || type.Is("torch", "float16");
    for (const Value* chunk : entry["chunks"].items)
      ABSL_RETURN_IF_ERROR(AddChunk(key, *chunk, tensor));
    return absl::OkStatus();
  }

  absl::Status AddChunk(std::string_view key, const Value& chunk, DistTensor& tensor) {
    const std::optional<Sizes> offsets = SizesIn(chunk["offsets"]);
    const std::optional<Sizes> sizes = SizesIn(chunk["sizes"]);
    if (!offsets || !sizes || offsets->size() != tensor.sizes.size() ||
        sizes->size() != tensor.sizes.size() || !ElementsOf(*sizes) || ++chunks_ > kMaxDistItems) {
      return Faulty(key, "has a chunk without a shape");
    }
    if (ElementsOf(*sizes) == 0) return absl::OkStatus();
    // The padding at the end of an optimizer's bucket may lie beyond it.
    for (size_t axis = 0; axis < sizes->size() && !absl::StrContains(key, "bucket_idx_"); ++axis) {
      if ((*offsets)[axis] + (*sizes)[axis] > tensor.sizes[axis])
        return Faulty(key, "has a chunk that lies outside it");
    }
    const std::optional<DistItem> item = TakeItem(key, *offsets);
    if (!item) return Faulty(key, "has a chunk that is listed twice or is in no file");
    if (item->length < *ElementsOf(*sizes)) return Faulty(key, "has a chunk with too few bytes");
    tensor.chunks.push_back({*offsets, *sizes, *item});
    return absl::OkStatus();
  }

  std::filesystem::path folder_;
  std::filesystem::path file_;
  DistIndex index_;
  std::map<std::pair<std::string_view, Sizes>, DistItem> items_;
  size_t chunks_ = 0;
};

absl::StatusOr<ElementReader> OpenChunk(OpenArchives& archives, const DistChunk& chunk) {
  ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives.At(chunk.item.place()));
  ABSL_ASSIGN_OR_RETURN(const Pickle pickle, archive->ReadPickle());
  std::optional<TensorView> view = TensorView::Of(pickle.root());
  if (!view || !IsSameShape(view->sizes, chunk.sizes)) {
    return Damaged(*chunk.item.file,
                   absl::StrFormat("has no tensor of %s at byte %d, as %s says that it has",
                                   SizesText(chunk.sizes), chunk.item.offset, kMetadataName));
  }
  return ReaderOf(archives, chunk.item.place(), *std::move(view));
}

}  // namespace

absl::StatusOr<DistIndex> DistIndex::Read(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kMetadataName;
  ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOfFile(file));
  if (size > kMaxPickleBytes)
    return Damaged(file, absl::StrCat("is above the limit of ", FormatBytes(kMaxPickleBytes)));
  ABSL_ASSIGN_OR_RETURN(std::string bytes, formats::ReadBytes(file, kMaxPickleBytes));
  const absl::StatusOr<Pickle> pickle = Pickle::Parse(std::move(bytes));
  if (!pickle.ok()) return Damaged(file, pickle.status().message());
  return Of(pickle->root(), folder);
}

absl::StatusOr<DistIndex> DistIndex::Of(const Value& metadata,
                                        const std::filesystem::path& folder) {
  return DistIndexReader(folder).Read(metadata);
}

ElementReader ReaderOf(OpenArchives& archives, const DistChunk& chunk) {
  return [&archives, &chunk, read = ElementReader()](
             int64_t first, std::span<float> values) mutable -> absl::Status {
    if (!read) {
      ABSL_ASSIGN_OR_RETURN(read, OpenChunk(archives, chunk));
    }
    return read(first, values);
  };
}

}  // namespace ballast::megatron
