#include "formats/megatron/dist_buckets.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "formats/megatron/adam_state.h"
#include "formats/megatron/refusal.h"
#include "formats/megatron/saved_layout.h"

namespace ballast::megatron {

class BucketMapper {
 public:
  BucketMapper(const DistIndex& index, const Model& model, const SavedArgs& saved,
               const DistBuckets::FoundNames& names, SavedLayout ranks)
      : model_(model),
        names_(names),
        ranks_(ranks),
        is_local_(saved.Text("transformer_impl") == "local"),
        is_grouped_(saved.IsOn("moe_grouped_gemm") && !is_local_) {
    for (const auto& [key, tensor] : index.tensors) {
      const size_t type = key.find(".dtype_");
      const size_t bucket = key.find(".bucket_idx_");
      if (type == std::string::npos || bucket == std::string::npos) continue;
      if (tensor.is_float && tensor.sizes.size() == 1)
        flat_[key.substr(0, type) + key.substr(bucket)] = &tensor;
      has_expert_optimizer_ = has_expert_optimizer_ || key.starts_with("chained_1.");
    }
  }

  absl::StatusOr<DistBuckets> Map(const std::vector<layout::Range>& chunks) && {
    for (int stage = 0; stage < ranks_.pipeline; ++stage) {
      for (int shard = 0; shard < ranks_.tensor; ++shard) {
        ABSL_RETURN_IF_ERROR(MapRank(chunks, {stage, shard, 0, false}));
      }
      for (int i = 0; has_expert_optimizer_ && i < ranks_.expert * ranks_.expert_tensor; ++i) {
        ABSL_RETURN_IF_ERROR(
            MapRank(chunks, {stage, i % ranks_.expert_tensor, i / ranks_.expert_tensor, true}));
      }
    }
    for (const Parameter& parameter : model_.parameters) {
      for (int expert = 0; parameter.is_trained && expert < parameter.copies(); ++expert) {
        const DistBuckets::Placed& placed = result_.placed_[{&parameter, expert}];
        if (std::ssize(placed.shards) != placed.sharding.shards()) return Mismatch();
      }
    }
    return std::move(result_);
  }

 private:
  // One optimizer of one model-parallel rank.
  struct Rank {
    int stage = 0;
    int shard = 0;
    int expert_rank = 0;
    bool is_of_experts = false;
  };
  struct Member {
    const Parameter* parameter = nullptr;
    int expert = 0;
    bool is_copy = false;  // It is the last stage's copy of a tied embedding.
  };

  static absl::Status Mismatch() {
    return StateIsLeft(
        "its buckets are not in an order that Ballast knows (Megatron's "
        "--dist-ckpt-optim-fully-reshardable saves it by name)");
  }

  Sharding ShardingOf(const Parameter& parameter) const {
    const int64_t ranks = ranks_.RanksSplitting(parameter);
    if (parameter.split == layout::TensorSplit::kRowParallel) return {.by_columns = ranks};
    // Only Transformer Engine replicates the projections to latents.
    const bool is_split = parameter.split == layout::TensorSplit::kColumnParallel ||
                          (is_local_ && absl::StrContains(parameter.names[0].text, "_down_proj"));
    return {.by_rows = is_split ? ranks : 1};
  }

  // The local layers keep their norms apart, whatever their keys say, and have them first.
  int OrderOf(const Parameter& parameter) const {
    const Parameter::Name& found = *names_.at(&parameter);
    const bool is_renamed = is_local_ && absl::StrContains(found.text, "linear_qkv.layer_norm_");
    return is_renamed ? parameter.names.front().order : found.order;
  }

  // One model chunk's parameters in that optimizer, in the order of `named_parameters`.
  std::vector<Member> MembersOf(const std::vector<layout::Range>& chunks, size_t chunk,
                                const Rank& rank) const {
    std::vector<std::pair<std::tuple<int, int, int, int>, Member>> sorted;
    const bool is_last = chunk + 1 == chunks.size();
    const int local = model_.shape.experts / ranks_.expert;
    int experts_order = 0;
    for (const Parameter& parameter : model_.parameters) {
      const bool is_of_experts = has_expert_optimizer_ && parameter.experts > 0;
      const bool is_input = parameter.names[0].text.starts_with("embedding.");
      const bool is_outer_here = is_input ? chunk == 0 : is_last;
      if (!parameter.is_trained || is_of_experts != rank.is_of_experts ||
          !(parameter.layer < 0 ? is_outer_here : chunks[chunk].Contains(parameter.layer))) {
        continue;
      }
      const int layer = parameter.layer >= 0 || is_input ? parameter.layer : INT32_MAX;
      const int order = OrderOf(parameter);
      if (parameter.experts == 0) sorted.push_back({{layer, order, 0, 0}, {&parameter}});
      if (parameter.experts > 0 && experts_order == 0) experts_order = order;
      for (int i = 0; parameter.experts > 0 && i < local; ++i) {
        sorted.push_back({{layer, experts_order, is_grouped_ ? order : i, is_grouped_ ? i : order},
                          {&parameter, rank.expert_rank * local + i}});
      }
    }
    std::ranges::sort(sorted, {}, [](const auto& entry) { return entry.first; });
    std::vector<Member> members;
    members.reserve(sorted.size() + 1);
    for (const auto& [place, member] : sorted) members.push_back(member);
    if (is_last && chunk > 0 && model_.shape.tied_output && !rank.is_of_experts)
      members.push_back({&model_.parameters.front(), 0, true});
    return members;
  }

  std::vector<DistBuckets::Bucket> BucketsOf(const Rank& rank, int buffer) const {
    const int group = rank.is_of_experts
                          ? (rank.stage * ranks_.expert + rank.expert_rank) * ranks_.expert_tensor
                          : rank.stage * ranks_.tensor;
    const std::string prefix = absl::StrFormat(
        "%soptimizer.distributed.dp_group_idx_%d.gbuf_idx_%d.bucket_idx_",
        has_expert_optimizer_ ? absl::StrCat("chained_", rank.is_of_experts ? 1 : 0, ".") : "",
        group + rank.shard, buffer);
    for (std::vector<DistBuckets::Bucket> buckets;;) {
      DistBuckets::Bucket bucket{};
      for (const Array array : {kMasterWeights, kFirstMoment, kSecondMoment}) {
        const auto found =
            flat_.find(absl::StrCat(prefix, buckets.size(), ".", kArrayNames[array]));
        if (found == flat_.end()) return buckets;
        bucket[array] = found->second;
      }
      buckets.push_back(bucket);
    }
  }

  absl::Status MapRank(const std::vector<layout::Range>& chunks, const Rank& rank) {
    int buffer = 0;
    for (size_t chunk = rank.stage; chunk < chunks.size(); chunk += ranks_.pipeline) {
      const std::vector<Member> members = MembersOf(chunks, chunk, rank);
      if (members.empty()) continue;
      const std::vector<DistBuckets::Bucket> buckets = BucketsOf(rank, buffer++);
      Sizes sizes;
      Sizes capacities;
      for (const Member& member : members) {
        const Sharding sharding = ShardingOf(*member.parameter);
        if (!sharding.Divides(*member.parameter)) return Mismatch();
        sizes.push_back(member.parameter->rows * member.parameter->columns / sharding.shards());
      }
      for (const auto& bucket : buckets) capacities.push_back(bucket[kMasterWeights]->sizes[0]);
      const std::optional<std::vector<BucketSlot>> slots = PlaceInBuckets(sizes, capacities);
      if (!slots) return Mismatch();
      for (size_t i = 0; i < members.size(); ++i) {
        const auto& [parameter, expert, is_copy] = members[i];
        DistBuckets::Placed& placed = result_.placed_[{parameter, expert}];
        placed.sharding = ShardingOf(*parameter);
        if (!is_copy && rank.shard < placed.sharding.shards())
          placed.shards.push_back({buckets[(*slots)[i].bucket], (*slots)[i].offset});
      }
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const DistBuckets::FoundNames& names_;
  const SavedLayout ranks_;
  const bool is_local_;
  const bool is_grouped_;
  bool has_expert_optimizer_ = false;
  std::map<std::string, const DistTensor*> flat_;  // The keys are without their dtypes.
  DistBuckets result_;
};

absl::StatusOr<DistBuckets> DistBuckets::Find(const DistIndex& index, const Model& model,
                                              const SavedArgs& saved, const FoundNames& names) {
  const std::optional<SavedLayout> ranks = SavedLayout::Of(saved, model.shape.experts);
  const auto chunks = ranks ? ChunkLayers(saved, *ranks, model.shape.layers) : std::nullopt;
  if (!chunks || saved.IsOn("moe_use_legacy_grouped_gemm") || saved.IsOn("mtp_num_layers")) {
    return StateIsLeft(
        "Ballast does not know the order of its buckets under that layout or those layers "
        "(Megatron's --dist-ckpt-optim-fully-reshardable saves it by name)");
  }
  return BucketMapper(index, model, saved, names, *ranks).Map(*chunks);
}

Pieces DistBuckets::PiecesOf(OpenArchives& archives, Array array, const Parameter& parameter,
                             int expert) const {
  const Placed& placed = placed_.at({&parameter, expert});
  const int64_t size = parameter.rows * parameter.columns / placed.sharding.shards();
  Pieces pieces;
  for (int64_t index = 0; const Shard& shard : placed.shards) {
    // Data parallelism has cut the bucket wherever its shares ended.
    Pieces flat;
    for (const DistChunk& chunk : shard.bucket[array]->chunks) {
      const layout::Range range{chunk.offsets[0], chunk.offsets[0] + chunk.sizes[0]};
      if (!layout::Intersect(range, {shard.offset, shard.offset + size}).empty())
        flat.push_back({range, {0, 1}, ReaderOf(archives, chunk)});
    }
    SortPieces(flat);
    const auto read = [flat, offset = shard.offset](int64_t first, std::span<float> values) {
      return ReadPieces(flat, 1, offset + first, values);
    };
    placed.sharding.AddPieces(parameter, index++, read, pieces);
  }
  SortPieces(pieces);
  return pieces;
}

}  // namespace ballast::megatron
