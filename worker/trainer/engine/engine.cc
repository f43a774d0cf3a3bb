#include "worker/trainer/engine/engine.h"

#include <algorithm>
#include <cmath>
#include <memory>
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

namespace {

std::unique_ptr<params::ParameterStore> MakeReference(const EngineConfig& config,
                                                      const layout::RankGrid& grid,
                                                      const params::ParameterStore& policy) {
  if (!config.model.dpo) return nullptr;
  ModelConfig frozen = config.model.Frozen();
  const bool shares_base = config.model.dpo->shares_base;
  if (shares_base) frozen.shape.lora = config.model.shape.lora;
  return std::make_unique<params::ParameterStore>(
      frozen, grid, config.layout.Frozen(), policy.device(), shares_base ? policy.base() : nullptr);
}

distributed::Pass PassOf(const layout::PipelineOp& operation) {
  using enum distributed::Pass::Kind;
  return {operation.is_forward ? kForward : kBackward, operation.chunk};
}

}  // namespace

Engine::Engine(const EngineConfig& config, distributed::Communicator& communicator)
    : model_(config.model),
      communicator_(communicator),
      bytes_before_state_(base::LiveTensorBytes(communicator_.device())),
      store_(config.model, communicator.grid(), config.LayoutOn(!communicator.device().is_cpu()),
             communicator.device()),
      reference_store_(MakeReference(config, communicator.grid(), store_)),
      optimizer_(store_, config.optimizer, communicator),
      state_bytes_(base::LiveTensorBytes(communicator_.device()) - bytes_before_state_),
      data_parallel_(config, store_, FrozenStores(), optimizer_, communicator),
      stage_(store_, config.model, communicator, reference_log_probs_, /*is_reference=*/false) {
  if (reference_store_) {
    reference_stage_.emplace(*reference_store_, model_, communicator, reference_log_probs_,
                             /*is_reference=*/true);
  }
  for (const params::ParameterStore* frozen : FrozenStores()) {
    if (model_.draws_weights) frozen->Draw(model_);
  }
  for (const int layer : model_.shape.MoeLayers()) {
    placements_[layer] =
        placement::Placement::InOrder(model_.shape.experts, communicator.expert_parallel().size());
  }
}

void Engine::ComputeGradients(const Batches& batches, double learning_rate) {
  const layout::RankGrid& grid = communicator_.grid();
  const double weight = 1 / static_cast<double>(batches.count * grid.data_parallel());
  phases_.Enter(Phase::kForward);
  optimizer_.BeginStep(learning_rate);
  losses_.emplace(model_.loss_terms, store_.device());
  moe_stats_.emplace(model_.shape);
  model::ForwardContext context{
      .training = true, .loss_weight = weight, .losses = &*losses_, .moe_stats = &*moe_stats_};
  context.on_graph_built = [this, bytes_before = base::LiveTensorBytes(communicator_.device())] {
    const int64_t added = base::LiveTensorBytes(communicator_.device()) - bytes_before;
    activation_bytes_ = std::max(activation_bytes_, added - data_parallel_.TransientBytes());
  };
  data_parallel_.BeginStep();
  passes_begin_ = ReadClocks();
  if (reference_stage_) ForwardOnly(*reference_stage_, batches, {0, batches.count}, nullptr);
  const layout::PipelineSchedule schedule = stage_.Schedule(batches.count);
  for (int64_t index = 0; index < schedule.size(); ++index) {
    const layout::PipelineOp operation = schedule[index];
    context.starts_step = operation.micro_batch == 0;
    context.ends_step = operation.micro_batch + 1 == batches.count;
    const bool has_next = index + 1 < schedule.size();
    data_parallel_.BeginPass(PassOf(operation),
                             has_next ? std::optional(PassOf(schedule[index + 1])) : std::nullopt,
                             context.ends_step);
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
  // Conversations have added their terms with weights of their own.
  losses_->Scale(model_.conversations ? 1 : weight, std::ssize(model_.shape.MoeLayers()));
  phases_.Enter(Phase::kReduce);
  data_parallel_.FinishStep();
}

void Engine::ForwardOnly(Stage& stage, const Batches& batches, layout::Range range,
                         model::Losses* losses) {
  const c10::NoGradGuard no_graph;
  const layout::PipelineSchedule schedule = stage.Schedule(range.size());
  const auto pass = [&](int64_t index) {
    using enum distributed::Pass::Kind;
    return distributed::Pass{&stage == &stage_ ? kEvaluation : kReference,
                             schedule.Forward(index).chunk};
  };
  for (int64_t index = 0; index < schedule.passes(); ++index) {
    const bool has_next = index + 1 < schedule.passes();
    data_parallel_.BeginPass(pass(index), has_next ? std::optional(pass(index + 1)) : std::nullopt);
    const layout::PipelineOp operation = schedule.Forward(index);
    stage.Forward(operation, batches.get(range.begin + operation.micro_batch), {.losses = losses});
    stage.WaitForSends(communicator_.grid().stages);
  }
  stage.WaitForSends();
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
  const distributed::GatherStats gathers = data_parallel_.TakeGatherStats();
  return {
      {"gather_seconds", "", kMax, gathers.took.Seconds()},
      {"gather_wait_seconds", "", kMax, gathers.waited.Seconds()},
      {"gathers_out_of_order", "", kMax, static_cast<double>(gathers.out_of_order)},
  };
}

StepResult Engine::Update() {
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
    optimizer_.FinishStep(result.gradient_norm);
    UpdateExpertBiases(result.layers);
    data_parallel_.WeightsChanged();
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

std::optional<StepResult> Engine::Evaluate(const Batches& batches,
                                           const std::function<bool()>& interrupted) {
  phases_.Enter(Phase::kEvaluation);
  std::vector<LossTerm> terms = model_.loss_terms;
  std::erase_if(
      terms, [](const LossTerm& term) { return term.per_moe_layer || term.name == kMtpLoss.name; });
  model::Losses losses(terms, store_.device());
  // The pipeline drains before each call of `interrupted`, so a round must be long enough to fill
  // it.
  const int stages = communicator_.grid().stages;
  const int64_t round = stages == 1 ? 1 : 4 * stages;
  for (int64_t first = 0; first < batches.count; first += round) {
    if (interrupted && interrupted()) return std::nullopt;
    data_parallel_.BeginEvaluation();
    const layout::Range range{first, std::min(first + round, batches.count)};
    if (reference_stage_) ForwardOnly(*reference_stage_, batches, range, nullptr);
    ForwardOnly(stage_, batches, range, &losses);
    data_parallel_.FinishEvaluation();
  }
  const distributed::TreeGroup& world = communicator_.world();
  const std::vector<double> by_rank = world.GatherValues(losses.Read());
  std::vector<double> sums(terms.size());
  for (size_t i = 0; i < by_rank.size(); ++i) sums[i % sums.size()] += by_rank[i];
  world.BroadcastValues(sums);
  std::vector<int64_t> counts = {losses.tokens(), losses.masked_tokens()};
  world.AllReduce(counts);
  // Text has added a mean for each micro-batch, and conversations a term for each label or pair.
  const auto added = static_cast<double>(
      model_.conversations ? counts[0] : batches.count * communicator_.grid().data_parallel());
  StepResult result;
  for (size_t i = 0; i < terms.size(); ++i) {
    result.losses.push_back(
        {.name = terms[i].name, .value = MeanOverUnmasked(sums[i] / added, counts[0], counts[1])});
  }
  return result;
}

at::Tensor Engine::Logits(const at::Tensor& tokens) {
  const c10::NoGradGuard no_graph;
  data_parallel_.BeginEvaluation();
  data_parallel_.BeginPass({distributed::Pass::Kind::kEvaluation}, std::nullopt);
  const model::Gpt& gpt = stage_.gpt();
  at::Tensor logits = gpt.Forward(store_.layout().chunks.front(), tokens.to(store_.device()),
                                  {.samples = tokens.size(0), .sequence = tokens.size(1)});
  {
    const params::WeightsInUse in_use = gpt.head().UseWeights();
    logits = gpt.head().Logits(logits);
  }
  data_parallel_.FinishEvaluation();
  return logits;
}

std::vector<params::ParameterStore*> Engine::FrozenStores() const {
  std::vector<params::ParameterStore*> stores = {store_.base().get(), reference_store_.get()};
  std::erase(stores, nullptr);
  return stores;
}

std::vector<at::Tensor> Engine::TensorsOfSlot(int layer, int slot) const {
  std::vector<at::Tensor> tensors = optimizer_.StateOfSlot(layer, slot);
  for (const params::ParameterStore* frozen : FrozenStores()) {
    if (const layout::Segment* segment = frozen->SlotSegment(layer, slot))
      tensors.push_back(
          frozen->weights().KeptView(*segment, frozen->layout().KeptWeights(*segment)));
  }
  return tensors;
}

int64_t Engine::BytesOfExpert(int layer) const {
  int64_t bytes = 0;
  for (const at::Tensor& tensor : TensorsOfSlot(layer, 0)) bytes += tensor.nbytes();
  return bytes;
}

void Engine::MoveExperts(int layer, const placement::Placement& to) {
  if (store_.layout().HasLayer(layer)) {
    optim::MoveExperts(placement(layer), to, communicator_.expert_parallel(),
                       std::bind_front(&Engine::TensorsOfSlot, this, layer));
  }
  SetPlacement(layer, to);
  // Every stage must do so, since the first and the last all-gather a tied embedding together.
  data_parallel_.WeightsChanged();
}

void Engine::SetPlacement(int layer, const placement::Placement& placement) {
  placements_.at(layer) = placement;
  if (!store_.layout().HasLayer(layer)) return;
  for (int slot = 0;
       const int expert : placement.ExpertsOn(communicator_.expert_parallel().index())) {
    for (params::ParameterStore* frozen : FrozenStores())
      frozen->SetExpertInSlot(layer, slot, expert);
    store_.SetExpertInSlot(layer, slot++, expert);
  }
  stage_.gpt().dispatcher(layer).set_placement(placement);
  if (reference_stage_) reference_stage_->gpt().dispatcher(layer).set_placement(placement);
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
    const auto gather = [&](const std::vector<at::Tensor>& some) {
      communicator_.comm_stream().Push([&] { group.AllGather(some); }).Wait();
    };
    if (!bucket.is_offloaded) gather(std::exchange(tensors, {}));
    for (const at::Tensor& tensor : tensors) {
      const at::Tensor on_device = tensor.to(store_.device());
      gather({on_device});
      tensor.copy_(on_device);
    }
    progress::Note();
  }
}

void Engine::StateWasRestored(int64_t optimizer_steps) {
  optimizer_.set_steps(optimizer_steps);
  data_parallel_.WeightsChanged();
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
  const auto [gathers, reductions] = data_parallel_.waited();
  return {base::Moment::Now(),
          pipeline != nullptr ? pipeline->waited() : base::DeviceTimer(),
          {gathers, reductions, communicator_.tensor_parallel().waited(),
           communicator_.context_parallel().waited(), communicator_.expert_parallel().waited()}};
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
  return {state_bytes_ + data_parallel_.peak_transient_bytes(), activation_bytes_,
          base::PeakResidentBytes(), base::PeakGpuBytes(store_.device())};
}

}  // namespace ballast::trainer
