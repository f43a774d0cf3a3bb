#include "features/layouts/stage_split.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_join.h"
#include "features/model/layers.h"
#include "features/model/stages.h"
#include "layout/flops.h"

namespace ballast::features::layouts {

namespace {

// More chunks hardly shrink the bubble further.
constexpr int kMaxChunks = 8;
// These two bound the time for a long pipeline. A longer one keeps its even split.
constexpr int kMaxMoves = 32;
constexpr int kMaxBalancedStages = 64;

// The first and the last stage also hold the vocabulary, so the others take what is left over.
std::vector<int> EvenStages(int layers, int stages, int chunks) {
  const int units = layers / chunks;
  std::vector<int> counts(stages, units / stages * chunks);
  for (int i = 0; i < units % stages; ++i) counts[stages - 2 - i] += chunks;
  return counts;
}

// `sums[i]` is the cost of the first i layers.
std::vector<double> StageCosts(std::span<const double> sums, double output_cost,
                               std::span<const int> counts, int chunks) {
  std::vector<double> costs(counts.size());
  for (int chunk = 0, layer = 0; chunk < chunks; ++chunk) {
    for (size_t stage = 0; stage < counts.size(); ++stage) {
      const int begin = std::exchange(layer, layer + counts[stage] / chunks);
      costs[stage] += sums[layer] - sums[begin];
    }
  }
  costs.back() += output_cost;
  return costs;
}

// The forward pass's operations for one token.
double FlopsOfLayer(int layer, const v1::Args& args, const layout::ModelShape& shape,
                    const ModelWeights& weights) {
  const ByKind& own = weights.layers[layer].elements;
  return 2 * (own.split + own.replicated + own.expert * shape.top_k) +
         layout::AttentionFlops(shape, layer, args.seq_length());
}

// Those of each of the `num-layers` layers.
std::vector<double> LayerFlops(const v1::Args& args, const layout::ModelShape& shape,
                               const ModelWeights& weights) {
  std::vector<double> flops;
  for (int layer = 0; const LayerKind kind : LayerKinds(args))
    flops.push_back(kind == LayerKind::kEmpty ? 0 : FlopsOfLayer(layer++, args, shape, weights));
  return flops;
}

StageSplit Described(const v1::Args& job, const std::vector<int>& counts, int chunks) {
  StageSplit split{.stages = static_cast<int>(counts.size()), .chunks = chunks};
  if (std::ranges::min(counts) != std::ranges::max(counts)) split.stage_layers = counts;
  v1::Args args;
  args.set_num_layers(job.num_layers());
  if (job.has_noop_layers()) args.set_noop_layers(job.noop_layers());
  args.set_pipeline_model_parallel_size(split.stages);
  args.set_num_layer_list(absl::StrJoin(counts, ","));
  args.set_num_virtual_stages_per_pipeline_rank(chunks);
  args.set_enable_recompute_layers_per_pp_rank(true);
  split.chunk_layers = *ChunkLayers(args, split.stages);
  split.recompute_priorities = RecomputePriorities(args);
  split.most_layers = std::ranges::max(split.recompute_priorities) + 1;
  return split;
}

}  // namespace

std::vector<int> BalanceStages(std::span<const double> costs, double output_cost, int stages,
                               int chunks) {
  std::vector<double> sums(costs.size() + 1);
  std::partial_sum(costs.begin(), costs.end(), sums.begin() + 1);
  const auto costs_of = [&](std::span<const int> counts) {
    return StageCosts(sums, output_cost, counts, chunks);
  };
  // The sum of squares also falls when one of several equally slow stages is relieved.
  const auto unevenness = [&](std::span<const int> counts) {
    const std::vector<double> each = costs_of(counts);
    return std::inner_product(each.begin(), each.end(), each.begin(), 0.0);
  };
  const std::vector<int> even = EvenStages(static_cast<int>(costs.size()), stages, chunks);
  std::vector<int> counts = even;
  if (stages > kMaxBalancedStages) return counts;
  for (int move = 0; move < kMaxMoves; ++move) {
    const std::vector<double> each = costs_of(counts);
    const auto slowest = std::ranges::max_element(each) - each.begin();
    if (counts[slowest] == chunks) break;
    std::vector<int> best = counts;
    double least = unevenness(counts);
    // A later stage has fewer micro-batches in flight, so it wins a tie.
    for (int taker = stages - 1; taker >= 0; --taker) {
      std::vector<int> moved = counts;
      moved[slowest] -= chunks;
      moved[taker] += chunks;
      if (const double found = unevenness(moved); found < least * (1 - 1e-9)) {
        least = found;
        best = std::move(moved);
      }
    }
    if (std::exchange(counts, best) == best) break;
  }
  const bool gains = std::ranges::max(costs_of(counts)) < 0.99 * std::ranges::max(costs_of(even));
  return gains ? counts : even;
}

StageSplit EvenSplit(const v1::Args& args, int stages) {
  return Described(args, EvenStages(args.num_layers(), stages, 1), 1);
}

std::vector<StageSplit> SplitsOf(const v1::Args& args, const layout::ModelShape& shape,
                                 const ModelWeights& weights, int stages) {
  const std::vector<double> costs = LayerFlops(args, shape, weights);
  double output_cost = 2 * weights.output.elements.sum() * (1 + shape.prediction_layers);
  for (int module = shape.main_layers(); module < shape.layers; ++module)
    output_cost += FlopsOfLayer(module, args, shape, weights);
  const int layers = args.num_layers();
  std::vector<StageSplit> splits;
  for (int chunks = 1; chunks <= (stages > 1 ? kMaxChunks : 1); ++chunks) {
    if (layers % chunks != 0 || layers / chunks < stages) continue;
    const std::vector<int> even = EvenStages(layers, stages, chunks);
    splits.push_back(Described(args, even, chunks));
    const std::vector<int> balanced = BalanceStages(costs, output_cost, stages, chunks);
    if (balanced != even) splits.push_back(Described(args, balanced, chunks));
  }
  return splits;
}

}  // namespace ballast::features::layouts
