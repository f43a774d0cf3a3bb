// The torch_dist format, which holds whole tensors in chunks, whatever the layout was.
#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "formats/files/text_file.h"
#include "formats/megatron/adam_state.h"
#include "formats/megatron/dist_buckets.h"
#include "formats/megatron/dist_index.h"
#include "formats/megatron/folder.h"
#include "formats/megatron/refusal.h"
#include "formats/megatron/store.h"

namespace ballast::megatron {
namespace {

// A way to store a parameter. Layers and experts are each numbered in the key, or stacked along a
// leading axis.
struct DistKey {
  std::string text;
  Sizes axes;   // The leading axes' sizes.
  Sizes index;  // The parameter's place along them.
  const Parameter::Name* name = nullptr;
  bool is_halved = false;  // The gate rows and the up rows have keys of their own.

  std::vector<std::string> Texts(std::string_view prefix) const {
    if (!is_halved) return {absl::StrCat(prefix, text)};
    return {absl::StrCat(prefix, text, "_w"), absl::StrCat(prefix, text, "_v")};
  }
};

std::vector<DistKey> PossibleKeys(const Model& model, const Parameter& parameter, int expert) {
  std::vector<DistKey> layers = {{}};
  if (!parameter.mtp_prefixes.empty()) {
    layers.clear();
    for (const std::string& prefix : parameter.mtp_prefixes) layers.push_back({prefix});
  } else if (parameter.layer >= 0) {
    layers = {{absl::StrCat("decoder.layers.", parameter.layer, ".")},
              {"decoder.layers.", {model.shape.main_layers()}, {parameter.layer}}};
  }
  std::vector<DistKey> modules;
  for (DistKey key : layers) {
    if (parameter.experts > 0) {
      key.text += "mlp.experts.experts.";
      modules.push_back({absl::StrCat(key.text, expert, "."), key.axes, key.index});
      key.axes.push_back(parameter.experts);
      key.index.push_back(expert);
    }
    modules.push_back(std::move(key));
  }
  std::vector<DistKey> keys;
  for (const DistKey& module : modules) {
    for (const Parameter::Name& name : parameter.names) {
      keys.push_back({module.text + name.text, module.axes, module.index, &name});
      if (parameter.is_gated)
        keys.push_back({module.text + name.text, module.axes, module.index, &name, true});
    }
  }
  return keys;
}

bool IsOptimizerKey(std::string_view key) {
  return key.starts_with("optimizer.") || key.starts_with("chained_");
}

class DistStore final : public Store {
 public:
  DistStore(const std::filesystem::path& folder, DistIndex index)
      : folder_(folder), file_(folder / kMetadataName), index_(std::move(index)) {}

  // From Core 0.19 on, common.pt is an item like any other.
  absl::Status ReadCommon() {
    const auto item = index_.objects.find("common_state/shard_0_1");
    const bool is_item = item != index_.objects.end();
    common_place_ = is_item ? item->second.place() : ArchivePlace{folder_ / "common.pt"};
    ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_.At(common_place_));
    ABSL_ASSIGN_OR_RETURN(pickle_, archive->ReadPickle());
    common_ = is_item ? &pickle_.root().At(0) : &pickle_.root();
    return absl::OkStatus();
  }

  const Value& common() const override { return *common_; }

  absl::Status FindModel(const Model& model, const SavedArgs& saved) override {
    model_ = &model;
    saved_ = &saved;
    std::set<std::string> used;
    for (const Parameter& parameter : model.parameters) {
      for (int expert = 0; expert < parameter.copies(); ++expert) {
        ABSL_ASSIGN_OR_RETURN(const DistKey key, KeyOf(parameter, expert));
        ABSL_RETURN_IF_ERROR(PiecesUnder("", key, parameter).status());
        for (std::string& text : key.Texts("")) used.insert(std::move(text));
        names_[&parameter] = key.name;
      }
    }
    for (const auto& [key, tensor] : index_.tensors) {
      if (!used.contains(key) && !IsOptimizerKey(key) && !IsRedundant(key, model.shape))
        return UnusedTensor(file_, key);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> FindAdamState() override {
    for (const char* chain : {"", "chained_0."}) {
      const auto item = index_.objects.find(
          absl::StrCat(chain, "optimizer.distributed.dp_group_idx_0.optimizer/shard_0_1"));
      if (item == index_.objects.end()) continue;
      ABSL_ASSIGN_OR_RETURN(buckets_, DistBuckets::Find(index_, *model_, *saved_, names_));
      ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_.At(item->second.place()));
      ABSL_ASSIGN_OR_RETURN(const Pickle pickle, archive->ReadPickle());
      return AdamSteps(pickle.root().At(0), archives_, item->second.place());
    }
    for (const Parameter& parameter : model_->parameters) {
      for (int expert = 0; parameter.is_trained && expert < parameter.copies(); ++expert) {
        for (const Array array : {kMasterWeights, kFirstMoment, kSecondMoment}) {
          if (PiecesOf(array, parameter, expert).ok()) continue;
          return StateIsLeft(absl::StrFormat(
              "it has no %s in the shape of %s, as in the flattened form of Core 0.14 and before",
              kArrayNames[array], parameter.Shown(expert)));
        }
      }
    }
    return AdamSteps(common()["optimizer"], archives_, common_place_);
  }

  absl::StatusOr<Pieces> PiecesOf(Array array, const Parameter& parameter, int expert) override {
    if (array != kModelWeights && buckets_)
      return buckets_->PiecesOf(archives_, array, parameter, expert);
    ABSL_ASSIGN_OR_RETURN(const DistKey key, KeyOf(parameter, expert));
    if (array == kModelWeights) return PiecesUnder("", key, parameter);
    for (const char* chain : {"", "chained_0.", "chained_1."}) {
      for (const char* spelling : {"", "fp32_"}) {
        const std::string prefix =
            absl::StrCat(chain, "optimizer.state.", spelling, kArrayNames[array], ".");
        if (index_.tensors.contains(key.Texts(prefix).front()))
          return PiecesUnder(prefix, key, parameter);
      }
    }
    if (array == kMasterWeights) return Pieces();
    return MissingTensor(file_, parameter);
  }

  absl::Status CheckFiles() override {
    for (const auto& [path, end] : index_.files) {
      ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOfFile(path));
      if (size < end)
        return Damaged(path, absl::StrFormat("is truncated, with %d bytes of %d", size, end));
    }
    return absl::OkStatus();
  }

  absl::Status Verify(bool weights_only) override {
    std::vector<ArchivePlace> places = {common_place_};
    for (const auto& [key, tensor] : index_.tensors) {
      if (weights_only && IsOptimizerKey(key)) continue;
      for (const DistChunk& chunk : tensor.chunks) places.push_back(chunk.item.place());
    }
    for (const auto& [key, item] : index_.objects) {
      // Transformer Engine's state need not be an archive.
      if (!weights_only && !absl::StrContains(key, "_extra_state")) places.push_back(item.place());
    }
    for (const ArchivePlace& place : places) {
      ABSL_ASSIGN_OR_RETURN(const auto archive, Archive::Open(place));
      ABSL_RETURN_IF_ERROR(archive->VerifyAll());
    }
    return absl::OkStatus();
  }

 private:
  // The chunks that reach into each matrix of a stack, by its place along the leading axes.
  using Stack = std::map<Sizes, std::vector<const DistChunk*>>;

  absl::StatusOr<DistKey> KeyOf(const Parameter& parameter, int expert) const {
    for (DistKey& key : PossibleKeys(*model_, parameter, expert)) {
      if (index_.tensors.contains(key.Texts("").front())) return std::move(key);
    }
    return MissingTensor(file_, parameter);
  }

  // The tensor has `axes` leading axes, which are two at most.
  absl::StatusOr<const Stack*> StackOf(const DistTensor& tensor, size_t axes) {
    constexpr int64_t kMaxPieces = 1 << 22;
    if (const auto found = stacks_.find(&tensor); found != stacks_.end()) return &found->second;
    Stack stack;
    for (const DistChunk& chunk : tensor.chunks) {
      const int64_t inner = axes == 2 ? chunk.sizes[1] : 1;
      const int64_t count = axes == 0 ? 1 : chunk.sizes[0] * inner;
      pieces_ += count;
      if (pieces_ > kMaxPieces) return Damaged(file_, "has more chunks than any model");
      for (int64_t i = 0; i < count; ++i) {
        Sizes index = {i / inner, i % inner};
        index.resize(axes);
        for (size_t axis = 0; axis < axes; ++axis) index[axis] += chunk.offsets[axis];
        stack[index].push_back(&chunk);
      }
    }
    return &(stacks_[&tensor] = std::move(stack));
  }

  Piece PieceOf(const DistChunk& chunk, const Sizes& index, int64_t first_row) {
    const size_t axes = index.size();
    const auto along = [&chunk](size_t axis, int64_t shift) {
      if (axis == chunk.sizes.size()) return layout::Range{0, 1};
      const int64_t begin = shift + chunk.offsets[axis];
      return layout::Range{begin, begin + chunk.sizes[axis]};
    };
    Piece piece{along(axes, first_row), along(axes + 1, 0), ReaderOf(archives_, chunk)};
    for (size_t axis = 0; axis < axes; ++axis)
      piece.first = piece.first * chunk.sizes[axis] + index[axis] - chunk.offsets[axis];
    piece.first *= piece.rows.size() * piece.columns.size();
    return piece;
  }

  absl::StatusOr<Pieces> PiecesUnder(std::string_view prefix, const DistKey& key,
                                     const Parameter& parameter) {
    const std::vector<std::string> texts = key.Texts(prefix);
    const int64_t rows = parameter.rows / std::ssize(texts);
    Sizes shape = key.axes;
    for (const int64_t size : parameter.Shape(rows, parameter.columns)) shape.push_back(size);
    Pieces pieces;
    for (int64_t first_row = 0; const std::string& text : texts) {
      const auto found = index_.tensors.find(text);
      if (found == index_.tensors.end() || !found->second.is_float)
        return MissingTensor(file_, parameter);
      const DistTensor& tensor = found->second;
      if (tensor.sizes != shape) return MisshapenTensor(file_, text, tensor.sizes, shape);
      ABSL_ASSIGN_OR_RETURN(const Stack* const stack, StackOf(tensor, key.axes.size()));
      if (const auto chunks = stack->find(key.index); chunks != stack->end()) {
        for (const DistChunk* chunk : chunks->second)
          pieces.push_back(PieceOf(*chunk, key.index, first_row));
      }
      first_row += rows;
    }
    SortPieces(pieces);
    if (CoversOnce(pieces, parameter.rows, parameter.columns)) return pieces;
    return Damaged(file_, absl::StrFormat("has chunks of %s that overlap or leave a gap",
                                          Quoted(texts.front())));
  }

  std::filesystem::path folder_;
  std::filesystem::path file_;
  DistIndex index_;
  OpenArchives archives_;
  ArchivePlace common_place_;
  Pickle pickle_;
  const Value* common_ = nullptr;
  const Model* model_ = nullptr;
  const SavedArgs* saved_ = nullptr;
  DistBuckets::FoundNames names_;
  std::optional<DistBuckets> buckets_;
  std::map<const DistTensor*, Stack> stacks_;
  int64_t pieces_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenDistStore(const std::filesystem::path& folder) {
  const auto another_format = [&folder](const char* name) {
    return Refusal(folder, absl::StrCat("is in the format ", name,
                                        ". Load it in Megatron, and save it with --ckpt-format "
                                        "torch_dist."));
  };
  const std::filesystem::path backend = folder / "metadata.json";
  if (SizeOfFile(backend).ok() &&
      absl::StrContains(formats::ReadTextFile(backend, 4096).value_or(""), "\"zarr\"")) {
    return another_format("zarr");
  }
  ABSL_ASSIGN_OR_RETURN(DistIndex index, DistIndex::Read(folder));
  if (index.objects.contains("args")) return another_format("fsdp_dtensor");
  auto store = std::make_unique<DistStore>(folder, std::move(index));
  ABSL_RETURN_IF_ERROR(store->ReadCommon());
  return store;
}

}  // namespace ballast::megatron
