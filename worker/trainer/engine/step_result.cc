#include "worker/trainer/engine/step_result.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

namespace ballast::trainer {
namespace {

// Integers sum exactly in any order, so the gradient norm and the counts share one all-reduce.
// `result` must have its losses.
void ReduceCounts(const LocalStep& local, const distributed::Communicator& communicator,
                  StepResult& result) {
  constexpr double kTicksPerSecond = 1e9;
  const layout::RankGrid& grid = communicator.grid();
  const auto words = local.squared_gradients.words();
  std::vector<int64_t> integers(words.begin(), words.end());
  const auto put_by_expert_rank = [&](int64_t value) {
    integers.resize(integers.size() + grid.expert_parallel);
    integers[integers.size() - grid.expert_parallel + grid.expert_index()] = value;
  };
  for (const auto& [layer, stats] : local.moe_stats) {
    integers.insert(integers.end(), stats.sent.begin(), stats.sent.end());
    integers.push_back(stats.dropped);
    integers.push_back(grid.index_in_stage() == 0 ? stats.replicas : 0);
    put_by_expert_rank(stats.received);
    put_by_expert_rank(std::llround(stats.seconds * kTicksPerSecond / grid.expert_data_parallel()));
  }
  integers.insert(integers.end(), {local.tokens, local.masked_tokens});
  communicator.world().AllReduce(integers);
  double& lm_loss = result.losses.front().value;
  lm_loss = MeanOverUnmasked(lm_loss, integers[integers.size() - 2], integers.back());

  kernels::ExactSum squares;
  squares.AddWords(integers);
  result.gradient_norm = std::sqrt(squares.Value());
  auto next = integers.begin() + kernels::ExactSum::kWords;
  const auto take = [&next](int count) {
    return std::span(std::exchange(next, next + count), count);
  };
  for (const auto& [layer, stats] : local.moe_stats) {
    const std::span experts = take(static_cast<int>(stats.sent.size()));
    const int64_t dropped = take(1).front();
    const int64_t replicas = take(1).front();
    const std::span ranks = take(grid.expert_parallel);
    const int64_t ticks = std::ranges::max(take(grid.expert_parallel));
    result.layers.push_back({.layer = layer,
                             .expert_tokens = {experts.begin(), experts.end()},
                             .rank_tokens = {ranks.begin(), ranks.end()},
                             .dropped = dropped,
                             .busiest_seconds = static_cast<double>(ticks) / kTicksPerSecond,
                             .replicas = replicas,
                             .received_tokens = stats.received,
                             .local_seconds = stats.seconds});
  }
}

// A struct of 8-byte numbers travels as so many doubles, whose bits no rank changes.
template <typename Struct>
using AsDoubles = std::array<double, sizeof(Struct) / sizeof(double)>;

template <typename Struct>
void AppendStruct(const Struct& value, std::vector<double>& message) {
  const auto doubles = std::bit_cast<AsDoubles<Struct>>(value);
  message.insert(message.end(), doubles.begin(), doubles.end());
}

template <typename Struct>
Struct TakeStruct(const double*& next) {
  AsDoubles<Struct> doubles;
  std::copy_n(std::exchange(next, next + doubles.size()), doubles.size(), doubles.begin());
  return std::bit_cast<Struct>(doubles);
}

// Rank 0 reduces the floats in rank order, so that every rank and run gets the same bits.
void ReduceFloats(const LocalStep& local, const distributed::TreeGroup& world, StepResult& result) {
  result.losses = local.losses;
  result.metrics = local.metrics;
  std::vector<StepMetric*> entries;
  entries.reserve(result.losses.size() + result.metrics.size());
  for (StepMetric& loss : result.losses) entries.push_back(&loss);
  for (StepMetric& metric : result.metrics) entries.push_back(&metric);

  std::vector<double> message(entries.size());
  std::ranges::transform(entries, message.begin(), &StepMetric::value);
  AppendStruct(local.memory, message);
  AppendStruct(local.times, message);
  std::vector<double> all = world.GatherValues(message);
  if (world.index() > 0) all = message;

  const double* next = all.data();
  for (int rank = 0; next != all.data() + all.size(); ++rank) {
    for (StepMetric* entry : entries) {
      const double value = *next++;
      if (rank == 0) {
        entry->value = value;
      } else if (entry->over_ranks == StepMetric::Reduction::kSum) {
        entry->value += value;
      } else {
        entry->value = std::max(entry->value, value);
      }
    }
    result.memory.push_back(TakeStruct<MemoryUse>(next));
    result.times.push_back(TakeStruct<PassTimes>(next));
  }
  std::vector<double> totals(entries.size());
  std::ranges::transform(entries, totals.begin(), &StepMetric::value);
  world.BroadcastValues(totals);
  for (size_t i = 0; i < entries.size(); ++i) entries[i]->value = totals[i];
}

}  // namespace

double StepResult::loss(const LossTerm& term) const {
  const auto found = std::ranges::find(losses, term.name, &StepMetric::name);
  return found != losses.end() ? found->value : 0;
}

double StepResult::metric(std::string_view name) const {
  const auto found = std::ranges::find(metrics, name, &StepMetric::name);
  if (found == metrics.end()) throw std::out_of_range("No step metric is " + std::string(name));
  return found->value;
}

double MeanOverUnmasked(double mean, int64_t tokens, int64_t masked_tokens) {
  if (masked_tokens == 0) return mean;
  return mean * static_cast<double>(tokens) /
         static_cast<double>(std::max<int64_t>(1, tokens - masked_tokens));
}

StepResult ReduceOverRanks(const LocalStep& local, const distributed::Communicator& communicator) {
  StepResult result;
  ReduceFloats(local, communicator.world(), result);
  ReduceCounts(local, communicator, result);
  return result;
}

}  // namespace ballast::trainer
