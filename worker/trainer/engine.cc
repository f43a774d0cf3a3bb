#include "worker/trainer/engine.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/trainer/kernels/allocator.h"
#include "worker/trainer/optim/migration.h"

namespace ballast::trainer {
namespace {

model::RoutingTally EmptyTally(const layout::ModelShape& shape, int expert_parallel) {
  const int layers = shape.has_experts() ? shape.layers : 0;
  return {.sent = std::vector(layers, std::vector<int64_t>(shape.experts)),
          .received = std::vector(layers, std::vector<int64_t>(shape.experts / expert_parallel))};
}

}  // namespace

Engine::Engine(const EngineConfig& config, parallel::Communicator& communicator)
    : shape_(config.model.shape),
      communicator_(communicator),
      bytes_before_state_(kernels::LiveTensorBytes()),
      store_(config.model, communicator.grid(), config.layout),
      optimizer_(store_, config.optimizer),
      state_bytes_(kernels::LiveTensorBytes() - bytes_before_state_),
      gatherer_(store_.layout(), store_.weights(), communicator, config.gather),
      reducer_(store_.layout(), store_.gradients(), communicator, config.overlap_reduce),
      gpt_(store_, config.model, communicator.experts()) {
  store_.set_hooks({.before_use = [this](int bucket) { gatherer_.Use(bucket); },
                    .tensor_done = [this](int bucket) { reducer_.TensorDone(bucket); }});
}

void Engine::ComputeGradients(const Batches& batches) {
  const layout::RankGrid& grid = communicator_.grid();
  const double weight = 1 / static_cast<double>(batches.count * grid.data_parallel());
  store_.gradients().zero_();
  tally_ = EmptyTally(shape_, grid.expert_parallel);
  loss_ = 0;
  for (int64_t index = 0; index < batches.count; ++index) {
    if (index + 1 == batches.count) reducer_.BeginLastMicroBatch();
    loss_ += weight *
             Run(batches.get(index), {.training = true, .loss_weight = weight, .tally = &tally_});
  }
  tally_.aux_loss *= weight / shape_.layers;
  reducer_.Finish();
  gatherer_.Finish();
}

StepResult Engine::Update(double learning_rate) {
  StepResult result;
  SumOverRanks(result);
  result.skipped = !std::isfinite(result.gradient_norm) || !std::isfinite(result.loss);
  if (!result.skipped) {
    optimizer_.Step(learning_rate, result.gradient_norm);
    gatherer_.Invalidate();
  }
  return result;
}

double Engine::Evaluate(const Batches& batches) {
  const c10::NoGradGuard no_graph;
  double own = 0;
  for (int64_t index = 0; index < batches.count; ++index) own += Run(batches.get(index), {});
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

uint64_t Engine::WeightsDigest(optim::Digested which) const {
  const std::vector<uint64_t> terms =
      communicator_.world().Collect<uint64_t>({optim::DigestOfShards(store_, optimizer_, which)});
  return std::accumulate(terms.begin(), terms.end(), uint64_t{0});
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
  if (pass.training) hidden.backward(loss.hidden_gradient);
  return loss.mean;
}

// Integers travel in one exact sum, and the few floats are added in rank order.
void Engine::SumOverRanks(StepResult& result) {
  const parallel::Group& world = communicator_.world();
  const kernels::ExactSum own_squares = optimizer_.SumSquaredGradients();
  std::vector<int64_t> integers(own_squares.words().begin(), own_squares.words().end());
  for (const auto& layer : tally_.sent) integers.insert(integers.end(), layer.begin(), layer.end());
  world.Sum(integers);

  kernels::ExactSum squares;
  squares.AddWords(integers);
  result.gradient_norm = std::sqrt(squares.Value());
  for (auto layer = integers.begin() + kernels::ExactSum::kWords; layer != integers.end();
       layer += shape_.experts) {
    result.expert_tokens.emplace_back(layer, layer + shape_.experts);
  }
  result.slot_tokens = tally_.received;

  struct Share {
    double loss;
    double aux_loss;
    parallel::GatherStats gather;
  };
  for (const Share& rank :
       world.Collect<Share>({{loss_, tally_.aux_loss, gatherer_.TakeStats()}})) {
    result.loss += rank.loss;
    result.aux_loss += rank.aux_loss;
    result.gather.wait_seconds = std::max(result.gather.wait_seconds, rank.gather.wait_seconds);
    result.gather.out_of_order = std::max(result.gather.out_of_order, rank.gather.out_of_order);
  }
}

}  // namespace ballast::trainer
