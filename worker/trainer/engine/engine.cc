#include "worker/trainer/engine/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "worker/trainer/base/allocator.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/optim/migration.h"

namespace ballast::trainer {
namespace {

at::Tensor ZeroLosses(at::IntArrayRef sizes, at::Device device) {
  return at::zeros(sizes, at::dtype(at::kDouble).device(device));
}

model::RoutingTally EmptyTally(const layout::ModelShape& shape, const at::Tensor& aux_loss,
                               const at::Tensor& z_loss) {
  model::RoutingTally tally{aux_loss, z_loss};
  for (const int layer : shape.ExpertLayers()) tally.layers[layer].sent.resize(shape.experts);
  return tally;
}

}  // namespace

Engine::Engine(const EngineConfig& config, distributed::Communicator& communicator)
    : shape_(config.model.shape),
      bias_update_rate_(config.model.router.bias_update_rate),
      communicator_(communicator),
      bytes_before_state_(base::LiveTensorBytes(communicator_.device())),
      store_(config.model, communicator.grid(), config.layout, communicator.device()),
      optimizer_(store_, config.optimizer),
      state_bytes_(base::LiveTensorBytes(communicator_.device()) - bytes_before_state_),
      gatherer_(store_.layout(), store_.weights(), communicator, config.gather),
      reducer_(store_.layout(), store_.gradients(), communicator, config.overlap_reduce,
               config.model.spare_slots > 0),
      stage_(store_, config.model, communicator) {
  for (const int layer : shape_.ExpertLayers()) {
    placements_[layer] =
        placement::Placement::InOrder(shape_.experts, communicator.experts().size());
  }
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
  phases_.Enter(Phase::kForward);
  store_.gradients().zero_();
  losses_ = ZeroLosses({3}, store_.device());
  tally_ = EmptyTally(shape_, losses_[1], losses_[2]);
  model::ForwardContext context{.training = true, .loss_weight = weight, .tally = &tally_};
  context.on_graph_built = [this, bytes_before = base::LiveTensorBytes(communicator_.device())] {
    activation_bytes_ =
        std::max(activation_bytes_, base::LiveTensorBytes(communicator_.device()) - bytes_before);
  };
  gatherer_.BeginPasses();
  const PassTimes start = TimesSoFar();
  const layout::PipelineSchedule schedule = stage_.Schedule(batches.count);
  for (int64_t index = 0; index < schedule.size(); ++index) {
    const layout::PipelineOp operation = schedule[index];
    context.starts_step = operation.micro_batch == 0;
    context.ends_step = operation.micro_batch + 1 == batches.count;
    reducer_.set_last_micro_batch(context.ends_step);
    if (operation.is_forward) {
      phases_.Enter(Phase::kData);
      const MicroBatch batch = batches.get(operation.micro_batch);
      phases_.Enter(Phase::kForward);
      stage_.Forward(operation, batch, context, losses_[0]);
    } else {
      phases_.Enter(Phase::kBackward);
      stage_.Backward(operation);
    }
  }
  stage_.Drain();
  const PassTimes end = TimesSoFar();
  times_ = {end.seconds - start.seconds, end.pipeline_wait_seconds - start.pipeline_wait_seconds,
            end.busy_seconds - start.busy_seconds};
  losses_.mul_(weight);
  losses_.slice(0, 1).div_(std::max<int64_t>(1, std::ssize(tally_.layers)));
  phases_.Enter(Phase::kReduce);
  reducer_.Finish();
  gatherer_.Finish();
}

StepResult Engine::Update(double learning_rate) {
  // The host waits for the device here: every rank must know whether the step is finite.
  const kernels::ExactSum squares = optimizer_.SumSquaredGradients();
  const at::Tensor on_host = losses_.cpu();
  const auto losses = on_host.accessor<double, 1>();
  StepResult result =
      SumOverRanks({losses[0], losses[1], losses[2], gatherer_.TakeStats(), Memory(), times_},
                   squares, tally_.layers, communicator_);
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
  const at::Tensor change = (tokens.sum() - tokens * shape_.experts).sign() * bias_update_rate_;
  bias.add_(base::ToDevice(change.to(at::kFloat), bias.device()));
}

std::optional<double> Engine::Evaluate(const Batches& batches,
                                       const std::function<bool()>& interrupted) {
  phases_.Enter(Phase::kEvaluation);
  const c10::NoGradGuard no_graph;
  const at::Tensor own = ZeroLosses({}, store_.device());
  // Asking empties the pipeline, so a round is long enough to fill it.
  const int stages = communicator_.grid().stages;
  const int64_t round = stages == 1 ? 1 : 4 * stages;
  for (int64_t first = 0; first < batches.count; first += round) {
    if (interrupted && interrupted()) return std::nullopt;
    gatherer_.BeginPasses();
    const layout::PipelineSchedule schedule =
        stage_.Schedule(std::min(round, batches.count - first));
    for (int64_t index = 0; index < schedule.passes(); ++index) {
      const layout::PipelineOp operation = schedule.Forward(index);
      stage_.Forward(operation, batches.get(first + operation.micro_batch), {}, own);
      stage_.Drain(stages);
    }
    stage_.Drain();
  }
  const std::vector<double> all =
      communicator_.world().AllGatherValues<double>({own.item<double>()});
  return std::accumulate(all.begin(), all.end(), 0.0) /
         static_cast<double>(batches.count * communicator_.grid().data_parallel());
}

at::Tensor Engine::Logits(const at::Tensor& tokens) {
  const c10::NoGradGuard no_graph;
  gatherer_.BeginPasses();
  const model::Gpt& gpt = stage_.gpt();
  return gpt.head().Logits(gpt.Forward(store_.layout().chunks.front(), tokens.to(store_.device()),
                                       {.samples = tokens.size(0), .sequence = tokens.size(1)}));
}

void Engine::MoveExperts(int layer, const placement::Placement& to) {
  if (store_.layout().HasLayer(layer)) {
    optim::MoveExperts(layer, placement(layer), to, communicator_.experts(), store_, optimizer_);
  }
  NameExperts(layer, to);
  gatherer_.Invalidate();  // On every stage, since two may gather a tied embedding together.
}

void Engine::NameExperts(int layer, const placement::Placement& where) {
  placements_.at(layer) = where;
  if (!store_.layout().HasLayer(layer)) return;
  for (int slot = 0; const int expert : where.ExpertsOn(communicator_.experts().index())) {
    store_.Relabel(layer, slot++, expert);
  }
  stage_.gpt().dispatcher(layer).set_placement(where);
}

void Engine::StateWasRestored(int64_t optimizer_steps) {
  optimizer_.set_steps(optimizer_steps);
  gatherer_.Invalidate();
}

uint64_t Engine::WeightsDigest(optim::Digested which) const {
  uint64_t own = optim::DigestOfShards(store_, optimizer_, which);
  if (communicator_.grid().index_in_stage() == 0) own += optim::DigestOfBiases(store_);
  const std::vector<uint64_t> terms = communicator_.world().AllGatherValues<uint64_t>({own});
  return std::accumulate(terms.begin(), terms.end(), uint64_t{0});
}

PassTimes Engine::TimesSoFar() const {
  const double seconds = age_.Seconds();
  const double piped = communicator_.pipeline_wait_seconds();
  return {seconds, piped,
          seconds - piped - gatherer_.waited_seconds() - communicator_.tensor().waited_seconds() -
              communicator_.experts().waited_seconds()};
}

MemoryUse Engine::Memory() const {
  return {state_bytes_, activation_bytes_, base::PeakResidentBytes(),
          base::PeakGpuBytes(store_.device())};
}

}  // namespace ballast::trainer
