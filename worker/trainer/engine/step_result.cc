#include "worker/trainer/engine/step_result.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace ballast::trainer {
namespace {

// All that is counted travels in one exact sum.
void SumIntegers(const kernels::ExactSum& own_squares,
                 const std::map<int, model::LayerTally>& layers,
                 const distributed::Communicator& communicator, StepResult& result) {
  constexpr double kTicksPerSecond = 1e9;
  const layout::RankGrid& grid = communicator.grid();
  std::vector<int64_t> integers(own_squares.words().begin(), own_squares.words().end());
  const auto put_by_rank = [&](int64_t own) {
    integers.resize(integers.size() + grid.expert_parallel);
    integers[integers.size() - grid.expert_parallel + grid.expert_index()] = own;
  };
  for (const auto& [layer, tally] : layers) {
    integers.insert(integers.end(), tally.sent.begin(), tally.sent.end());
    integers.push_back(tally.dropped);
    integers.push_back(grid.index_in_stage() == 0 ? tally.copies : 0);
    put_by_rank(tally.received);
    put_by_rank(std::llround(tally.seconds * kTicksPerSecond / grid.expert_data_parallel()));
  }
  communicator.world().AllReduce(integers);

  kernels::ExactSum squares;
  squares.AddWords(integers);
  result.gradient_norm = std::sqrt(squares.Value());
  auto next = integers.begin() + kernels::ExactSum::kWords;
  const auto take = [&next](int count) {
    return std::span(std::exchange(next, next + count), count);
  };
  for (const auto& [layer, tally] : layers) {
    const std::span experts = take(static_cast<int>(tally.sent.size()));
    const int64_t dropped = take(1).front();
    const int64_t copies = take(1).front();
    const std::span ranks = take(grid.expert_parallel);
    const int64_t ticks = std::ranges::max(take(grid.expert_parallel));
    result.layers.push_back({.layer = layer,
                             .expert_tokens = {experts.begin(), experts.end()},
                             .rank_tokens = {ranks.begin(), ranks.end()},
                             .dropped = dropped,
                             .busiest_seconds = static_cast<double>(ticks) / kTicksPerSecond,
                             .copies = copies,
                             .own_tokens = tally.received,
                             .own_seconds = tally.seconds});
  }
}

}  // namespace

StepResult SumOverRanks(const StepShare& share, const kernels::ExactSum& squared_gradients,
                        const std::map<int, model::LayerTally>& layers,
                        const distributed::Communicator& communicator) {
  StepResult result;
  SumIntegers(squared_gradients, layers, communicator, result);
  // The few floats are added in rank order.
  for (const StepShare& rank : communicator.world().AllGatherValues<StepShare>({share})) {
    result.loss += rank.loss;
    result.aux_loss += rank.aux_loss;
    result.z_loss += rank.z_loss;
    result.gather.wait_seconds = std::max(result.gather.wait_seconds, rank.gather.wait_seconds);
    result.gather.out_of_order = std::max(result.gather.out_of_order, rank.gather.out_of_order);
    result.memory.push_back(rank.memory);
    result.times.push_back(rank.times);
  }
  return result;
}

}  // namespace ballast::trainer
