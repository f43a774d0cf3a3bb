#include "worker/trainer/engine/engine.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "worker/trainer/base/allocator.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/optim/digest.h"
#include "worker/trainer/optim/migration.h"

namespace ballast::trainer {

Engine::Engine(const EngineConfig& config, distributed::Communicator& communicator)
    : model_(config.model),
      communicator_(communicator),
      bytes_before_state_(base::LiveTensorBytes(communicator_.device())),
      store_(config.model, communicator.grid(), config.layout, communicator.device()),
      optimizer_(store_, config.optimizer),
      state_bytes_(base::LiveTensorBytes(communicator_.device()) - bytes_before_state_),
      gatherer_(store_.layout(), store_.weights(), communicator, config.gather),
      reducer_(store_.layout(), store_.gradients(), communicator, config.overlap_reduce,
               config.model.spare_slots > 0),
      stage_(store_, config.model, communicator) {
  for (const int layer : model_.shape.MoeLayers()) {
    placements_[layer] =
        placement::Placement::InOrder(model_.shape.experts, communicator.expert_parallel().size());
  }
  store_.set_hooks({.before_use =
                        [this](int bucket) {
                          progress::Note();
                          gatherer_.WaitForBucket(bucket);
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
  losses_.emplace(model_.loss_terms, store_.device());
  for (const int layer : model_.shape.MoeLayers()) {
    moe_stats_[layer] = {.sent = std::vector<int64_t>(model_.shape.experts)};
  }
  model::ForwardContext context{
      .training = true, .loss_weight = weight, .losses = &*losses_, .moe_stats = &moe_stats_};
  context.on_graph_built = [this, bytes_before = base::LiveTensorBytes(communicator_.device())] {
    activation_bytes_ =
        std::max(activation_bytes_, base::LiveTensorBytes(communicator_.device()) - bytes_before);
  };
  gatherer_.BeginForward();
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
      stage_.Forward(operation, batch, context);
    } else {
      phases_.Enter(Phase::kBackward);
      stage_.Backward(operation);
    }
  }
  stage_.WaitForSends();
  const PassTimes end = TimesSoFar();
  times_ = {end.seconds - start.seconds, end.pipeline_wait_seconds - start.pipeline_wait_seconds,
            end.busy_seconds - start.busy_seconds};
  losses_->Scale(weight, std::ssize(moe_stats_));
  phases_.Enter(Phase::kReduce);
  reducer_.Finish();
  gatherer_.Finish();
}

std::vector<StepMetric> Engine::ReadLosses() const {
  std::vector<StepMetric> losses;
  for (const double value : losses_->Read()) {
    const LossTerm& term = model_.loss_terms[losses.size()];
    losses.push_back({term.name, term.label, StepMetric::Reduction::kSum, value});
  }
  return losses;
}

// An entry here and its field in `StepEvent` are all that a metric needs.
std::vector<StepMetric> Engine::TakeMetrics() {
  using enum StepMetric::Reduction;
  const distributed::GatherStats gathers = gatherer_.TakeStats();
  return {
      {"gather_wait_seconds", "", kMax, gathers.wait_seconds},
      {"gathers_out_of_order", "", kMax, static_cast<double>(gathers.out_of_order)},
  };
}

StepResult Engine::Update(double learning_rate) {
  // The host waits for the device here, because every rank must know whether the step is finite.
  StepResult result = ReduceOverRanks({.squared_gradients = optimizer_.SumSquaredGradients(),
                                       .losses = ReadLosses(),
                                       .metrics = TakeMetrics(),
                                       .moe_stats = std::exchange(moe_stats_, {}),
                                       .memory = Memory(),
                                       .times = times_},
                                      communicator_);
  result.metrics.push_back(
      {.name = "grad_norm", .label = "grad-norm", .value = result.gradient_norm});
  phases_.Enter(Phase::kOptimizer);
  result.skipped = !std::isfinite(result.gradient_norm) || !std::isfinite(result.lm_loss());
  if (!result.skipped) {
    optimizer_.Step(learning_rate, result.gradient_norm);
    for (const LayerLoad& load : result.layers) UpdateExpertBias(load);
    gatherer_.Invalidate();
  }
  return result;
}

// DeepSeek-V3's auxiliary-loss-free balancing: bias += rate * sign(mean load - expert's load).
void Engine::UpdateExpertBias(const LayerLoad& load) const {
  const at::Tensor bias = store_.ExpertBias(load.layer);
  if (!bias.defined()) return;
  const at::Tensor tokens = at::tensor(load.expert_tokens, at::kDouble);
  const at::Tensor change =
      (tokens.sum() - tokens * model_.shape.experts).sign() * model_.router.bias_update_rate;
  bias.add_(base::ToDevice(change.to(at::kFloat), bias.device()));
}

std::optional<double> Engine::Evaluate(const Batches& batches,
                                       const std::function<bool()>& interrupted) {
  phases_.Enter(Phase::kEvaluation);
  const c10::NoGradGuard no_graph;
  model::Losses losses({kLmLoss}, store_.device());
  // The pipeline drains before each call of `interrupted`, so a round must be long enough to fill
  // it.
  const int stages = communicator_.grid().stages;
  const int64_t round = stages == 1 ? 1 : 4 * stages;
  for (int64_t first = 0; first < batches.count; first += round) {
    if (interrupted && interrupted()) return std::nullopt;
    gatherer_.BeginForward();
    const layout::PipelineSchedule schedule =
        stage_.Schedule(std::min(round, batches.count - first));
    for (int64_t index = 0; index < schedule.passes(); ++index) {
      const layout::PipelineOp operation = schedule.Forward(index);
      stage_.Forward(operation, batches.get(first + operation.micro_batch), {.losses = &losses});
      stage_.WaitForSends(stages);
    }
    stage_.WaitForSends();
  }
  const std::vector<double> all = communicator_.world().AllGatherValues(losses.Read());
  return std::accumulate(all.begin(), all.end(), 0.0) /
         static_cast<double>(batches.count * communicator_.grid().data_parallel());
}

at::Tensor Engine::Logits(const at::Tensor& tokens) {
  const c10::NoGradGuard no_graph;
  gatherer_.BeginForward();
  const model::Gpt& gpt = stage_.gpt();
  return gpt.head().Logits(gpt.Forward(store_.layout().chunks.front(), tokens.to(store_.device()),
                                       {.samples = tokens.size(0), .sequence = tokens.size(1)}));
}

void Engine::MoveExperts(int layer, const placement::Placement& to) {
  if (store_.layout().HasLayer(layer)) {
    optim::MoveExperts(layer, placement(layer), to, communicator_.expert_parallel(), store_,
                       optimizer_);
  }
  SetPlacement(layer, to);
  // Every stage must do so, since the first and the last all-gather a tied embedding together.
  gatherer_.Invalidate();
}

void Engine::SetPlacement(int layer, const placement::Placement& placement) {
  placements_.at(layer) = placement;
  if (!store_.layout().HasLayer(layer)) return;
  for (int slot = 0;
       const int expert : placement.ExpertsOn(communicator_.expert_parallel().index())) {
    store_.SetExpertInSlot(layer, slot++, expert);
  }
  stage_.gpt().dispatcher(layer).set_placement(placement);
}

void Engine::StateWasRestored(int64_t optimizer_steps) {
  optimizer_.set_steps(optimizer_steps);
  gatherer_.Invalidate();
}

uint64_t Engine::WeightsDigest(std::string_view array) const {
  uint64_t local = optim::DigestOfShards(store_, optimizer_, array);
  if (communicator_.grid().index_in_stage() == 0) local += optim::DigestOfBiases(store_);
  const std::vector<uint64_t> terms = communicator_.world().AllGatherValues<uint64_t>({local});
  return std::accumulate(terms.begin(), terms.end(), uint64_t{0});
}

PassTimes Engine::TimesSoFar() const {
  const double seconds = age_.Seconds();
  const double pipeline_wait = communicator_.pipeline_wait_seconds();
  return {seconds, pipeline_wait,
          seconds - pipeline_wait - gatherer_.waited_seconds() -
              communicator_.tensor_parallel().waited_seconds() -
              communicator_.expert_parallel().waited_seconds()};
}

MemoryUse Engine::Memory() const {
  return {state_bytes_, activation_bytes_, base::PeakResidentBytes(),
          base::PeakGpuBytes(store_.device())};
}

}  // namespace ballast::trainer
