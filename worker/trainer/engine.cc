#include "worker/trainer/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "worker/trainer/kernels/allocator.h"
#include "worker/trainer/optim/migration.h"

namespace ballast::trainer {
namespace {

model::RoutingTally EmptyTally(const layout::ModelShape& shape) {
  model::RoutingTally tally;
  for (const int layer : shape.ExpertLayers()) tally.layers[layer].sent.resize(shape.experts);
  return tally;
}

}  // namespace

Engine::Engine(const EngineConfig& config, parallel::Communicator& communicator)
    : shape_(config.model.shape),
      bias_update_rate_(config.model.router.bias_update_rate),
      communicator_(communicator),
      bytes_before_state_(kernels::LiveTensorBytes()),
      store_(config.model, communicator.grid(), config.layout),
      optimizer_(store_, config.optimizer),
      state_bytes_(kernels::LiveTensorBytes() - bytes_before_state_),
      gatherer_(store_.layout(), store_.weights(), communicator, config.gather),
      reducer_(store_.layout(), store_.gradients(), communicator, config.overlap_reduce,
               config.model.spare_slots > 0),
      gpt_(store_, config.model, communicator.experts()) {
  store_.set_hooks({.before_use =
                        [this](int bucket) {
                          progress::Note();
                          gatherer_.Use(bucket);
                        },
                    .tensor_done =
                        [this](int bucket) {
                          progress::Note();
                          reducer_.TensorDone(bucket);
                        }});
}

void Engine::ComputeGradients(const Batches& batches) {
  const layout::RankGrid& grid = communicator_.grid();
  const double weight = 1 / static_cast<double>(batches.count * grid.data_parallel());
  store_.gradients().zero_();
  tally_ = EmptyTally(shape_);
  loss_ = 0;
  for (int64_t index = 0; index < batches.count; ++index) {
    const bool last = index + 1 == batches.count;
    if (last) reducer_.BeginLastMicroBatch();
    phases_.Enter(Phase::kData);
    const MicroBatch batch = batches.get(index);
    phases_.Enter(Phase::kForward);
    loss_ += weight * Run(batch, {.training = true,
                                  .starts_step = index == 0,
                                  .ends_step = last,
                                  .loss_weight = weight,
                                  .tally = &tally_});
  }
  for (double* total : {&tally_.aux_loss, &tally_.z_loss}) {
    *total *= weight / static_cast<double>(std::max<size_t>(1, tally_.layers.size()));
  }
  phases_.Enter(Phase::kReduce);
  reducer_.Finish();
  gatherer_.Finish();
}

StepResult Engine::Update(double learning_rate) {
  StepResult result;
  SumIntegers(result);
  SumFloats(result);
  phases_.Enter(Phase::kOptimizer);
  result.skipped = !std::isfinite(result.gradient_norm) || !std::isfinite(result.loss);
  if (!result.skipped) {
    optimizer_.Step(learning_rate, result.gradient_norm);
    for (const LayerLoad& load : result.layers) UpdateExpertBias(load);
    gatherer_.Invalidate();
  }
  return result;
}

// An expert below the mean load gains the rate, and one above it loses the rate.
void Engine::UpdateExpertBias(const LayerLoad& load) const {
  const at::Tensor bias = store_.ExpertBias(load.layer);
  if (!bias.defined()) return;
  const at::Tensor tokens = at::tensor(load.expert_tokens, at::kDouble);
  bias.add_(
      ((tokens.sum() - tokens * shape_.experts).sign() * bias_update_rate_).to(bias.options()));
}

std::optional<double> Engine::Evaluate(const Batches& batches,
                                       const std::function<bool()>& interrupted) {
  phases_.Enter(Phase::kEvaluation);
  const c10::NoGradGuard no_graph;
  double own = 0;
  for (int64_t index = 0; index < batches.count; ++index) {
    if (interrupted && interrupted()) return std::nullopt;
    own += Run(batches.get(index), {});
  }
  const std::vector<double> all = communicator_.world().Collect<double>({own});
  return std::accumulate(all.begin(), all.end(), 0.0) /
         static_cast<double>(batches.count * communicator_.grid().data_parallel());
}

at::Tensor Engine::Logits(const at::Tensor& tokens) {
  const c10::NoGradGuard no_graph;
  return gpt_.head().Logits(
      gpt_.Forward(tokens, {.samples = tokens.size(0), .sequence = tokens.size(1)}));
}

void Engine::MoveExperts(int layer, const placement::Placement& to) {
  optim::MoveExperts(layer, placement(layer), to, communicator_.experts(), store_, optimizer_);
  gpt_.dispatcher(layer).set_placement(to);
  gatherer_.Invalidate();
}

void Engine::NameExperts(int layer, const placement::Placement& where) {
  for (int slot = 0; const int expert : where.ExpertsOn(communicator_.experts().index())) {
    store_.Relabel(layer, slot++, expert);
  }
  gpt_.dispatcher(layer).set_placement(where);
}

void Engine::StateWasRestored(int64_t optimizer_steps) {
  optimizer_.set_steps(optimizer_steps);
  gatherer_.Invalidate();
}

uint64_t Engine::WeightsDigest(optim::Digested which) const {
  const std::vector<uint64_t> terms =
      communicator_.world().Collect<uint64_t>({optim::DigestOfShards(store_, optimizer_, which)});
  return std::accumulate(terms.begin(), terms.end(), optim::DigestOfBiases(store_));
}

double Engine::Run(const MicroBatch& batch, model::Pass pass) {
  pass.samples = batch.tokens.size(0);
  pass.sequence = batch.tokens.size(1) - 1;
  pass.first_sample = batch.first_sample;
  pass.on_graph_built = [this, bytes_before = kernels::LiveTensorBytes()] {
    activation_bytes_ = std::max(activation_bytes_, kernels::LiveTensorBytes() - bytes_before);
  };
  const at::Tensor hidden = gpt_.Forward(batch.tokens.slice(1, 0, -1), pass);
  if (pass.training) pass.on_graph_built();
  const model::Loss loss = gpt_.head().Score(hidden, batch.tokens.slice(1, 1), pass);
  if (pass.training) {
    phases_.Enter(Phase::kBackward);
    hidden.backward(loss.hidden_gradient);
  }
  return loss.mean;
}

// All that is counted travels in one exact sum.
void Engine::SumIntegers(StepResult& result) {
  constexpr double kTicksPerSecond = 1e9;
  const layout::RankGrid& grid = communicator_.grid();
  const kernels::ExactSum own_squares = optimizer_.SumSquaredGradients();
  std::vector<int64_t> integers(own_squares.words().begin(), own_squares.words().end());
  const auto put_by_rank = [&](int64_t own) {
    integers.resize(integers.size() + grid.expert_parallel);
    integers[integers.size() - grid.expert_parallel + grid.expert_index()] = own;
  };
  for (const auto& [layer, tally] : tally_.layers) {
    integers.insert(integers.end(), tally.sent.begin(), tally.sent.end());
    integers.push_back(tally.dropped);
    put_by_rank(tally.received);
    put_by_rank(std::llround(tally.seconds * kTicksPerSecond / grid.expert_data_parallel()));
  }
  communicator_.world().Sum(integers);

  kernels::ExactSum squares;
  squares.AddWords(integers);
  result.gradient_norm = std::sqrt(squares.Value());
  auto next = integers.begin() + kernels::ExactSum::kWords;
  const auto take = [&next](int count) {
    return std::span(std::exchange(next, next + count), count);
  };
  for (const auto& [layer, tally] : tally_.layers) {
    const std::span experts = take(shape_.experts);
    const int64_t dropped = take(1).front();
    const std::span ranks = take(grid.expert_parallel);
    const int64_t ticks = std::ranges::max(take(grid.expert_parallel));
    result.layers.push_back({.layer = layer,
                             .expert_tokens = {experts.begin(), experts.end()},
                             .rank_tokens = {ranks.begin(), ranks.end()},
                             .dropped = dropped,
                             .busiest_seconds = static_cast<double>(ticks) / kTicksPerSecond,
                             .copies = tally.copies,
                             .own_tokens = tally.received,
                             .own_seconds = tally.seconds});
  }
}

// The few floats are added in rank order.
void Engine::SumFloats(StepResult& result) {
  struct Share {
    double loss;
    double aux_loss;
    double z_loss;
    parallel::GatherStats gather;
    MemoryUse memory;
  };
  const Share own{loss_, tally_.aux_loss, tally_.z_loss, gatherer_.TakeStats(), Memory()};
  for (const Share& rank : communicator_.world().Collect<Share>({own})) {
    result.loss += rank.loss;
    result.aux_loss += rank.aux_loss;
    result.z_loss += rank.z_loss;
    result.gather.wait_seconds = std::max(result.gather.wait_seconds, rank.gather.wait_seconds);
    result.gather.out_of_order = std::max(result.gather.out_of_order, rank.gather.out_of_order);
    result.memory.push_back(rank.memory);
  }
}

MemoryUse Engine::Memory() const {
  return {state_bytes_, activation_bytes_, kernels::PeakResidentBytes()};
}

}  // namespace ballast::trainer
