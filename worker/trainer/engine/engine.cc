#include "worker/trainer/engine/engine.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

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
      reducer_(store_.layout(), store_.gradients(), communicator, config.overlap_reduce),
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
  moe_stats_.emplace(model_.shape);
  model::ForwardContext context{
      .training = true, .loss_weight = weight, .losses = &*losses_, .moe_stats = &*moe_stats_};
  context.on_graph_built = [this, bytes_before = base::LiveTensorBytes(communicator_.device())] {
    activation_bytes_ =
        std::max(activation_bytes_, base::LiveTensorBytes(communicator_.device()) - bytes_before);
  };
  gatherer_.BeginForward();
  passes_begin_ = ReadClocks();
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
  passes_end_ = ReadClocks();
  losses_->Scale(weight, std::ssize(model_.shape.MoeLayers()));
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
      {"gather_wait_seconds", "", kMax, gathers.waited.Seconds()},
      {"gathers_out_of_order", "", kMax, static_cast<double>(gathers.out_of_order)},
  };
}

StepResult Engine::Update(double learning_rate) {
  // The host waits for the device here, because every rank must know whether the step is finite.
  StepResult result = ReduceOverRanks({.squared_gradients = optimizer_.SumSquaredGradients(),
                                       .losses = ReadLosses(),
                                       .metrics = TakeMetrics(),
                                       .tokens = losses_->tokens(),
                                       .masked_tokens = losses_->masked_tokens(),
                                       .moe_stats = moe_stats_->Read(),
                                       .memory = Memory(),
                                       .times = TimesOfPasses()},
                                      communicator_);
  result.metrics.push_back(
      {.name = "grad_norm", .label = "grad-norm", .value = result.gradient_norm});
  phases_.Enter(Phase::kOptimizer);
  result.skipped = !std::isfinite(result.gradient_norm) || !std::isfinite(result.lm_loss());
  if (!result.skipped) {
    optimizer_.Step(learning_rate, result.gradient_norm);
    UpdateExpertBiases(result.layers);
    gatherer_.Invalidate();
  }
  return result;
}

// DeepSeek-V3's auxiliary-loss-free balancing: bias += rate * sign(mean load - expert's load).
void Engine::UpdateExpertBiases(std::span<const LayerLoad> layers) const {
  if (store_.expert_biases().empty()) return;
  std::vector<at::Tensor> by_layer;
  for (const LayerLoad& load : layers) {
    if (store_.layout().HasLayer(load.layer))
      by_layer.push_back(at::tensor(load.expert_tokens, at::kDouble));
  }
  const at::Tensor tokens = at::stack(by_layer);
  const at::Tensor change =
      (tokens.sum(1, /*keepdim=*/true) - tokens * model_.shape.experts).sign() *
      model_.router.bias_update_rate;
  store_.stacked_expert_biases().add_(base::ToDevice(change.to(at::kFloat), store_.device()));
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
  const distributed::TreeGroup& world = communicator_.world();
  const std::vector<double> by_rank = world.GatherValues(losses.Read());
  std::vector<double> mean = {
      std::accumulate(by_rank.begin(), by_rank.end(), 0.0) /
      static_cast<double>(batches.count * communicator_.grid().data_parallel())};
  world.BroadcastValues(mean);
  std::vector<int64_t> counts = {losses.tokens(), losses.masked_tokens()};
  world.AllReduce(counts);
  return MeanOverUnmasked(mean.front(), counts[0], counts[1]);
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

void Engine::AllGatherUnshardedState() {
  const layout::StateLayout& layout = store_.layout();
  for (int index = 0; index < std::ssize(layout.buckets); ++index) {
    const layout::Bucket& bucket = layout.buckets[index];
    const distributed::ProcessGroup& group = communicator_.replica_group(bucket.replica_group);
    if (layout.IsSharded(index) || group.size() == 1) continue;
    std::vector<at::Tensor> tensors;
    for (const int segment : bucket.segments) {
      optim::StateView state =
          optimizer_.View(layout.segments[segment], layout.segments[segment].range);
      for (const at::Tensor* tensor : state.PersistentTensors()) tensors.push_back(*tensor);
    }
    communicator_.comm_stream().Push([&group, &tensors] { group.AllGather(tensors); }).Wait();
    progress::Note();
  }
}

void Engine::StateWasRestored(int64_t optimizer_steps) {
  optimizer_.set_steps(optimizer_steps);
  gatherer_.Invalidate();
}

uint64_t Engine::WeightsDigest(std::string_view array) const {
  uint64_t local = optim::DigestOfShards(store_, optimizer_, array);
  if (communicator_.grid().index_in_stage() == 0) local += optim::DigestOfBiases(store_);
  std::vector<int64_t> sum = {static_cast<int64_t>(local)};
  communicator_.world().AllReduce(sum);
  return static_cast<uint64_t>(sum.front());
}

Engine::Clocks Engine::ReadClocks() const {
  const distributed::PipelineLinks* const pipeline = communicator_.pipeline();
  return {base::Moment::Now(),
          pipeline != nullptr ? pipeline->waited() : base::DeviceTimer(),
          {gatherer_.waited(), communicator_.tensor_parallel().waited(),
           communicator_.expert_parallel().waited()}};
}

PassTimes Engine::TimesOfPasses() const {
  PassTimes times{(passes_end_.now - passes_begin_.now).count(),
                  passes_end_.pipeline_wait.Seconds() - passes_begin_.pipeline_wait.Seconds()};
  times.busy_seconds = times.seconds - times.pipeline_wait_seconds;
  for (size_t i = 0; i < passes_end_.other_waits.size(); ++i) {
    times.busy_seconds -=
        passes_end_.other_waits[i].Seconds() - passes_begin_.other_waits[i].Seconds();
  }
  return times;
}

MemoryUse Engine::Memory() const {
  return {state_bytes_, activation_bytes_, base::PeakResidentBytes(),
          base::PeakGpuBytes(store_.device())};
}

}  // namespace ballast::trainer
