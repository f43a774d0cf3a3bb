#include "features/model/stages.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "features/model/layers.h"

namespace ballast::features {
namespace {

absl::StatusOr<std::vector<int>> ListedLayers(const v1::Args& args, int stages) {
  std::vector<int> layers;
  bool valid = true;
  for (const std::string_view word :
       absl::StrSplit(args.num_layer_list(), absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    valid &= absl::SimpleAtoi(word, &layers.emplace_back()) && layers.back() > 0;
  }
  if (valid && std::ssize(layers) == stages &&
      std::accumulate(layers.begin(), layers.end(), int64_t{0}) == args.num_layers()) {
    return layers;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "--num-layer-list %s is not %d numbers above 0 that add up to --num-layers %d.",
      Quoted(args.num_layer_list()), stages, args.num_layers()));
}

absl::StatusOr<std::vector<int>> StageLayers(const v1::Args& args, int stages) {
  if (args.has_num_layer_list()) return ListedLayers(args, stages);
  const int first = args.decoder_first_pipeline_num_layers();
  const int last = args.decoder_last_pipeline_num_layers();
  const int rest = args.num_layers() - first - last;
  const int others = stages - (first > 0 ? 1 : 0) - (last > 0 ? 1 : 0);
  if (others == 0 ? rest != 0 : rest <= 0 || rest % others != 0) {
    return absl::InvalidArgumentError(
        others == stages
            ? absl::StrFormat("--num-layers %d is not a multiple of "
                              "--pipeline-model-parallel-size %d.",
                              rest, stages)
            : absl::StrFormat("The first and last stages leave %d of --num-layers %d, which %s "
                              "cannot share evenly.",
                              rest, args.num_layers(), Plural(others, "other stage")));
  }
  std::vector<int> layers(stages, rest / std::max(1, others));
  if (first > 0) layers.front() = first;
  if (last > 0) layers.back() = last;
  return layers;
}

// The layers of each model chunk, with the empty ones still counted.
absl::StatusOr<std::vector<int>> NominalChunks(const v1::Args& args, int stages) {
  if (stages == 1) return std::vector<int>{args.num_layers()};
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> by_stage, StageLayers(args, stages));
  const int size = args.num_layers_per_virtual_pipeline_stage();
  const int chunks =
      std::max(1, size > 0 ? by_stage.front() / size : args.num_virtual_stages_per_pipeline_rank());
  for (const int layers : by_stage) {
    if (layers % (size > 0 ? size : chunks) == 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("A stage of ", Plural(layers, "layer"), " does not divide by ",
                     size > 0 ? "--num-layers-per-virtual-pipeline-stage "
                              : "--num-virtual-stages-per-pipeline-rank ",
                     size > 0 ? size : chunks, "."));
  }
  std::vector<int> by_chunk(size_t{1} * chunks * stages);
  for (size_t i = 0; i < by_chunk.size(); ++i) by_chunk[i] = by_stage[i % stages] / chunks;
  return by_chunk;
}

}  // namespace

absl::StatusOr<std::vector<int>> ChunkLayers(const v1::Args& args, int stages) {
  ABSL_ASSIGN_OR_RETURN(std::vector<int> chunks, NominalChunks(args, stages));
  if (!args.has_noop_layers()) return chunks;
  const std::vector<LayerKind> kinds = LayerKinds(args);
  for (auto next = kinds.begin(); int& layers : chunks) {
    const auto first = std::exchange(next, next + layers);
    layers -= static_cast<int>(std::count(first, next, LayerKind::kEmpty));
  }
  return chunks;
}

std::vector<int> RecomputePriorities(const v1::Args& args) {
  const int stages = args.pipeline_model_parallel_size();
  const std::vector<int> chunk_layers = *ChunkLayers(args, stages);
  const int chunks = static_cast<int>(chunk_layers.size()) / stages;
  const bool by_stage = args.enable_recompute_layers_per_pp_rank();
  std::vector<int> priorities;
  for (int chunk = 0; chunk < chunks * stages; ++chunk) {
    for (int i = 0; i < chunk_layers[chunk]; ++i) {
      priorities.push_back(by_stage ? i * chunks + chunk / stages : i);
    }
  }
  return priorities;
}

int FullyRecomputedLayers(const v1::Args& args) {
  if (args.recompute_granularity() != "full") return 0;
  return args.recompute_method() == "uniform" ? args.num_layers() : args.recompute_num_layers();
}

}  // namespace ballast::features
