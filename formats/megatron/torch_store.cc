// The torch format, in which each model-parallel rank has saved its own shards.
#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "formats/megatron/adam_state.h"
#include "formats/megatron/folder.h"
#include "formats/megatron/rank_file.h"
#include "formats/megatron/refusal.h"
#include "formats/megatron/saved_layout.h"
#include "formats/megatron/store.h"

namespace ballast::megatron {
namespace {

// A rank's place, as its folder's name gives it.
struct RankId {
  int tensor = 0;
  int stage = 0;
  int expert = 0;

  auto operator<=>(const RankId&) const = default;
};

// A module of one model chunk.
struct ChunkModule {
  int stage = 0;
  int chunk = 0;
  std::string prefix;
};

// Where each rank of a stage has its shard of a parameter.
struct TorchKey {
  ChunkModule module;
  std::string text;
  // For the older grouped experts, the expert's place in a tensor that has all of the rank's.
  std::optional<int> packed_at;
  Sharding sharding;
};

// The numbers of a chunk's layers that have tensors, which an empty layer lacks.
std::set<int> LayersIn(const RankChunk& chunk) {
  std::set<int> layers;
  for (const RankTensor& tensor : chunk.tensors) {
    std::string_view rest = tensor.key;
    int layer = 0;
    if (absl::ConsumePrefix(&rest, "decoder.layers.") &&
        absl::SimpleAtoi(rest.substr(0, rest.find('.')), &layer)) {
      layers.insert(layer);
    }
  }
  return layers;
}

// Such a tensor is stored as a matrix, but is the memory of [experts, inputs, outputs].
TensorView Unpacked(const TensorView& packed, int expert, const Sizes& shape) {
  TensorView view = packed.Reshaped(expert * shape[0] * shape[1], shape);
  view.strides = {1, shape[0]};
  return view;
}

bool HaveSameTensors(const RankChunk& one, const RankChunk& other) {
  return one.tensors.size() == other.tensors.size() &&
         std::ranges::all_of(one.tensors, [&other](const RankTensor& tensor) {
           const auto found = other.index_of.find(tensor.key);
           return found != other.index_of.end() &&
                  other.tensors[found->second].weights().sizes == tensor.weights().sizes;
         });
}

// It finds the model in the first rank's file of each stage. Any other file is opened only when a
// tensor is read from it, and must then have the same keys and shapes.
class TorchStore final : public Store {
 public:
  explicit TorchStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  absl::Status ReadCommon() {
    common_place_ = {folder_ / "mp_rank_00" / kRankFileName};
    for (const char* name : {"mp_rank_00_000", "mp_rank_00_000_000"}) {
      if (std::error_code ignored; std::filesystem::exists(folder_ / name, ignored))
        common_place_ = {folder_ / name / kRankFileName};
    }
    ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_.At(common_place_));
    ABSL_ASSIGN_OR_RETURN(pickle_, archive->ReadPickle());
    return absl::OkStatus();
  }

  const Value& common() const override { return pickle_.root(); }

  absl::Status FindModel(const Model& model, const SavedArgs& saved) override {
    model_ = &model;
    ABSL_RETURN_IF_ERROR(ReadLayout(saved));
    ABSL_RETURN_IF_ERROR(FindLayers());
    std::set<std::tuple<int, int, std::string>> used;
    for (const Parameter& parameter : model.parameters) {
      for (int expert = 0; expert < std::max(1, parameter.experts / ranks_.expert); ++expert) {
        ABSL_ASSIGN_OR_RETURN(const TorchKey key, KeyOf(parameter, expert));
        used.emplace(key.module.stage, key.module.chunk, key.text);
      }
    }
    for (const auto& [id, file] : files_) {
      for (int chunk = 0; chunk < std::ssize(file.chunks); ++chunk) {
        for (const RankTensor& tensor : file.chunks[chunk].tensors) {
          if (!used.contains({id.stage, chunk, tensor.key}) &&
              !IsRedundant(tensor.key, model.shape))
            return UnusedTensor(file.place.file, tensor.key);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> FindAdamState() override {
    for (auto& [id, file] : files_) {
      ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_.At(file.place));
      ABSL_ASSIGN_OR_RETURN(const Pickle pickle, archive->ReadPickle());
      ABSL_RETURN_IF_ERROR(AddAdamState(pickle.root(), archives_, file));
    }
    for (const Parameter& parameter : model_->parameters) {
      ABSL_ASSIGN_OR_RETURN(const TorchKey key, KeyOf(parameter, 0));
      if (parameter.is_trained && !FirstRanks(key).arrays[kFirstMoment])
        return StateIsLeft(absl::StrCat("it has nothing for ", parameter.Shown(0)));
    }
    ABSL_ASSIGN_OR_RETURN(const int64_t steps,
                          AdamSteps(common()["optimizer"], archives_, common_place_));
    has_state_ = true;
    return steps;
  }

  absl::StatusOr<Pieces> PiecesOf(Array array, const Parameter& parameter, int expert) override {
    const int local = std::max(1, parameter.experts / ranks_.expert);
    ABSL_ASSIGN_OR_RETURN(const TorchKey key, KeyOf(parameter, expert % local));
    Pieces pieces;
    if (!FirstRanks(key).arrays[array]) return pieces;
    for (int shard = 0; shard < key.sharding.shards(); ++shard) {
      const RankId id = parameter.experts > 0 ? ExpertRank(key.module.stage, expert / local, shard)
                                              : DenseRank(key.module.stage, shard);
      const auto read = [this, id, key, array, shape = key.sharding.ShardShape(parameter),
                         opened = ElementReader()](
                            int64_t first, std::span<float> values) mutable -> absl::Status {
        if (!opened) {
          ABSL_ASSIGN_OR_RETURN(opened, OpenShard(id, key, array, shape));
        }
        return opened(first, values);
      };
      key.sharding.AddPieces(parameter, shard, read, pieces);
    }
    SortPieces(pieces);
    return pieces;
  }

  absl::Status CheckFiles() override {
    for (int stage = 0; stage < ranks_.pipeline; ++stage) {
      for (int shard = 0; shard < ranks_.tensor; ++shard)
        ABSL_RETURN_IF_ERROR(FileOf(DenseRank(stage, shard)).status());
      for (int i = 0; model_->shape.has_experts() && i < ranks_.expert * ranks_.expert_tensor;
           ++i) {
        ABSL_RETURN_IF_ERROR(
            FileOf(ExpertRank(stage, i / ranks_.expert_tensor, i % ranks_.expert_tensor)).status());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Verify(bool weights_only) override {
    ABSL_RETURN_IF_ERROR(CheckFiles());
    for (const auto& [id, file] : files_) {
      ABSL_ASSIGN_OR_RETURN(Archive * archive, archives_.At(file.place));
      for (const RankChunk& chunk : file.chunks) {
        for (const RankTensor& tensor : chunk.tensors)
          ABSL_RETURN_IF_ERROR(archive->Verify(tensor.weights().storage));
      }
      if (weights_only) continue;
      ABSL_RETURN_IF_ERROR(archive->VerifyAll());
      if (!has_state_) continue;
      ABSL_ASSIGN_OR_RETURN(archive, archives_.At(file.state_place));
      ABSL_RETURN_IF_ERROR(archive->VerifyAll());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadLayout(const SavedArgs& saved) {
    // These put layers or experts on other ranks than their numbers say.
    for (const char* name : {"moe_extended_tp", "moe_tp_extend_ep", "schedules_method", "tp_2d"}) {
      if (!saved.IsOn(name)) continue;
      return Refusal(common_place_.file,
                     absl::StrFormat("was saved with %s, whose ranks' shares Ballast does not "
                                     "know. Convert it to a layout without that.",
                                     saved.Shown(name)));
    }
    const std::optional<SavedLayout> ranks = SavedLayout::Of(saved, model_->shape.experts);
    if (!ranks || (model_->shape.has_experts() && ranks->expert_tensor > ranks->tensor))
      return Damaged(common_place_.file, "has parallel sizes that this format cannot hold");
    ranks_ = *ranks;
    return absl::OkStatus();
  }

  // Of a stage's ranks, the first ones save, and both layouts count from the same rank.
  RankId DenseRank(int stage, int shard) const {
    return {shard, stage, shard / ranks_.expert_tensor % ranks_.expert};
  }
  RankId ExpertRank(int stage, int expert_rank, int shard) const {
    return {(expert_rank * ranks_.expert_tensor + shard) % ranks_.tensor, stage, expert_rank};
  }

  absl::StatusOr<const RankFile*> FileOf(const RankId& id) {
    if (const auto found = files_.find(id); found != files_.end()) return &found->second;
    std::string name = absl::StrFormat("mp_rank_%02d", id.tensor);
    if (ranks_.pipeline > 1) absl::StrAppendFormat(&name, "_%03d", id.stage);
    if (ranks_.expert > 1) absl::StrAppendFormat(&name, "_%03d", id.expert);
    const ArchivePlace place{folder_ / name / kRankFileName};
    ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_.At(place));
    ABSL_ASSIGN_OR_RETURN(const Pickle pickle, archive->ReadPickle());
    if (pickle.root()["iteration"].Count() != common()["iteration"].Count())
      return Damaged(place.file, "is of another step than the first rank's file");
    ABSL_ASSIGN_OR_RETURN(RankFile file, RankFile::Of(pickle.root(), archives_, place));
    const auto first = files_.find({0, id.stage, 0});
    if (first != files_.end() &&
        !std::ranges::equal(file.chunks, first->second.chunks, HaveSameTensors)) {
      return Damaged(place.file, "has other tensors or shapes than the first rank of its stage");
    }
    const absl::Status state =
        has_state_ ? AddAdamState(pickle.root(), archives_, file) : absl::OkStatus();
    if (absl::IsUnimplemented(state)) return LacksState(place, state.message());
    ABSL_RETURN_IF_ERROR(state);
    return &(files_[id] = std::move(file));
  }

  static absl::Status LacksState(const ArchivePlace& place, std::string_view why) {
    return Refusal(place.file, absl::StrCat("lacks the optimizer state that other ranks have: ",
                                            why, ". Restore it, or add --no-load-optim."));
  }

  // Counting the layers that are there serves for every way to share them among the stages.
  absl::Status FindLayers() {
    for (int stage = 0; stage < ranks_.pipeline; ++stage) {
      ABSL_ASSIGN_OR_RETURN(const RankFile* const file, FileOf({0, stage, 0}));
      if (file->chunks.size() != files_.begin()->second.chunks.size())
        return Damaged(file->place.file, "has other virtual stages than the first rank's file");
    }
    const int chunks = static_cast<int>(files_.begin()->second.chunks.size());
    for (int chunk = 0; chunk < chunks; ++chunk) {
      for (const auto& [id, file] : files_) {
        for (const int layer : LayersIn(file.chunks[chunk]))
          layers_.push_back({id.stage, chunk, absl::StrCat("decoder.layers.", layer, ".")});
        if (file.chunks[chunk].index_of.contains("mtp.layers.0.eh_proj.weight"))
          mtp_chunk_ = {id.stage, chunk};
      }
    }
    last_chunk_ = {ranks_.pipeline - 1, chunks - 1};
    if (std::ssize(layers_) == model_->shape.main_layers()) return absl::OkStatus();
    return Damaged(folder_, absl::StrFormat("has %s, and its saved arguments call for %d",
                                            Plural(std::ssize(layers_), "layer"),
                                            model_->shape.main_layers()));
  }

  static const RankTensor* Find(const RankFile& file, const TorchKey& key) {
    const RankChunk& chunk = file.chunks[key.module.chunk];
    const auto found = chunk.index_of.find(key.text);
    return found == chunk.index_of.end() ? nullptr : &chunk.tensors[found->second];
  }

  const RankTensor& FirstRanks(const TorchKey& key) const {
    return *Find(files_.at({0, key.module.stage, 0}), key);
  }

  // They are all in one chunk.
  std::vector<ChunkModule> PossibleModules(const Parameter& parameter) const {
    std::vector<ChunkModule> modules;
    modules.reserve(parameter.mtp_prefixes.size());
    for (const std::string& prefix : parameter.mtp_prefixes)
      modules.push_back({mtp_chunk_.stage, mtp_chunk_.chunk, prefix});
    if (!modules.empty()) return modules;
    if (parameter.layer >= 0) return {layers_[parameter.layer]};
    return {parameter.names[0].text.starts_with("embedding.") ? ChunkModule() : last_chunk_};
  }

  static std::vector<TorchKey> KeysIn(const ChunkModule& module, const Parameter& parameter,
                                      int local_expert) {
    std::vector<TorchKey> keys;
    for (const auto& [name, order] : parameter.names) {
      if (parameter.experts == 0) {
        keys.push_back({module, module.prefix + name});
        continue;
      }
      const std::string experts = module.prefix + "mlp.experts.";
      keys.push_back({module, absl::StrCat(experts, "local_experts.", local_expert, ".", name)});
      keys.push_back({module, absl::StrCat(experts, name, local_expert)});
      if (!parameter.is_matrix) continue;
      keys.push_back({module, experts + (name.starts_with("linear_fc1") ? "weight1" : "weight2"),
                      local_expert});
    }
    return keys;
  }

  // The stored shape tells whether a tensor is split, in which layer specs differ.
  absl::StatusOr<TorchKey> KeyOf(const Parameter& parameter, int local_expert) const {
    std::vector<TorchKey> keys;
    for (const ChunkModule& module : PossibleModules(parameter))
      std::ranges::move(KeysIn(module, parameter, local_expert), std::back_inserter(keys));
    const RankFile& file = files_.at({0, keys.front().module.stage, 0});
    const auto found =
        std::ranges::find_if(keys, [&file](const TorchKey& key) { return Find(file, key); });
    if (found == keys.end()) return MissingTensor(file.place.file, parameter);
    TorchKey key = *found;
    const TensorView& view = Find(file, key)->weights();
    const int64_t ranks = ranks_.RanksSplitting(parameter);
    const Sharding split = parameter.split == layout::TensorSplit::kRowParallel
                               ? Sharding{.by_columns = ranks}
                               : Sharding{.by_rows = ranks};
    for (const Sharding& sharding : {split, Sharding()}) {
      key.sharding = sharding;
      const Sizes shape = sharding.ShardShape(parameter);
      const bool fits = key.packed_at ? view.ContiguousElements() == view.elements() &&
                                            view.elements() == parameter.experts / ranks_.expert *
                                                                   shape[0] * shape[1]
                                      : view.sizes == shape;
      if (fits && sharding.Divides(parameter)) return key;
    }
    return MisshapenTensor(file.place.file, key.text, view.sizes, split.ShardShape(parameter));
  }

  absl::StatusOr<ElementReader> OpenShard(const RankId& id, const TorchKey& key, Array array,
                                          const Sizes& shape) {
    ABSL_ASSIGN_OR_RETURN(const RankFile* const file, FileOf(id));
    const std::optional<TensorView>& view = Find(*file, key)->arrays[array];
    if (!view) return LacksState(file->place, absl::StrCat("it has none for ", Quoted(key.text)));
    if (key.packed_at && view->ContiguousElements() != view->elements())
      return Damaged(file->place.file, absl::StrCat("has gaps in ", Quoted(key.text)));
    return ReaderOf(archives_, file->PlaceOf(array),
                    key.packed_at ? Unpacked(*view, *key.packed_at, shape) : *view);
  }

  std::filesystem::path folder_;
  OpenArchives archives_;
  ArchivePlace common_place_;
  Pickle pickle_;
  const Model* model_ = nullptr;
  SavedLayout ranks_;
  std::map<RankId, RankFile> files_;  // Those that have been opened.
  std::vector<ChunkModule> layers_;
  ChunkModule last_chunk_;
  ChunkModule mtp_chunk_;
  bool has_state_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenTorchStore(const std::filesystem::path& folder) {
  auto store = std::make_unique<TorchStore>(folder);
  ABSL_RETURN_IF_ERROR(store->ReadCommon());
  return store;
}

}  // namespace ballast::megatron
