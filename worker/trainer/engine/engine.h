#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "placement/placement.h"
#include "plan/config/engine.h"
#include "worker/trainer/base/device_timer.h"
#include "worker/trainer/base/phase_clock.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/engine/data_parallel.h"
#include "worker/trainer/engine/stage.h"
#include "worker/trainer/engine/step_result.h"
#include "worker/trainer/model/layers/losses.h"
#include "worker/trainer/optim/optimizer.h"

namespace ballast::trainer {

// One rank's model, optimizer and communication: Megatron's `train_step`. It knows nothing of
// protobuf, datasets or the daemons. All ranks make the same calls in the same order. Failures are
// exceptions.
class Engine {
 public:
  Engine(const EngineConfig& config, distributed::Communicator& communicator);

  // A step is these two calls. The first runs the forward and backward passes and reduces the
  // gradients, after which each `layout::Segment::owned` holds the step's gradient. A bucket whose
  // gradient is released has been updated by then, even in a step that turns out to be non-finite.
  void ComputeGradients(const Batches& batches, double learning_rate);
  StepResult Update();

  // The mean losses over all ranks' batches, without dropout, the routers' terms or multi-token
  // prediction. It returns nothing if `interrupted`, which all ranks must answer alike, is true
  // between two batches.
  std::optional<StepResult> Evaluate(const Batches& batches,
                                     const std::function<bool()>& interrupted = {});

  // Maps [samples, sequence] tokens to [samples * sequence, vocabulary] logits. The job must have
  // no tensor or pipeline parallelism.
  at::Tensor Logits(const at::Tensor& tokens);

  // Which rank holds which of the layer's experts. Every rank knows that of every layer.
  const placement::Placement& placement(int layer) const { return placements_.at(layer); }
  // Migrates the layer's experts, with their optimizer state. Call it between steps.
  void MoveExperts(int layer, const placement::Placement& to);
  // The bytes that this rank sends when one of a layer's experts migrates.
  int64_t BytesOfExpert(int layer) const;

  // To load a checkpoint, first set each layer's placement, which moves no tensor. Then fill this
  // rank's shards of the weights and the optimizer state, and call `StateWasRestored`. Once all
  // ranks have, `AllGatherUnshardedState` fills what they hold in common.
  void SetPlacement(int layer, const placement::Placement& placement);
  void StateWasRestored(int64_t optimizer_steps);
  void AllGatherUnshardedState();

  // The digest, a checksum that no sharding changes, of the whole model's master weights or of the
  // fp32 optimizer array that is named, such as the EMA. It is a collective.
  uint64_t WeightsDigest(std::string_view array = {}) const;

  const params::ParameterStore& store() const { return store_; }
  // DPO's reference model, or null.
  const params::ParameterStore* reference() const { return reference_store_.get(); }
  const optim::Optimizer& optimizer() const { return optimizer_; }
  PhaseClock& phases() { return phases_; }
  MemoryUse Memory() const;

 private:
  // Running totals, of which only differences within one step mean anything.
  struct Clocks {
    base::Moment now;
    base::DeviceTimer pipeline_wait;
    std::array<base::DeviceTimer, 5> other_waits;
  };

  // The stores that no optimizer updates: a LoRA base, and DPO's reference.
  std::vector<params::ParameterStore*> FrozenStores() const;
  // All that this rank holds of the expert in a slot, frozen or not.
  std::vector<at::Tensor> TensorsOfSlot(int layer, int slot) const;
  // Runs some of the batches through a stage without gradients, and drains the pipeline.
  void ForwardOnly(Stage& stage, const Batches& batches, layout::Range range,
                   model::Losses* losses);
  Clocks ReadClocks() const;
  PassTimes TimesOfPasses() const;
  std::vector<StepMetric> ReadLosses() const;
  std::vector<StepMetric> TakeMetrics();
  void UpdateExpertBiases(std::span<const LayerLoad> layers) const;

  PhaseClock phases_;
  ModelConfig model_;
  distributed::Communicator& communicator_;
  int64_t bytes_before_state_;
  params::ParameterStore store_;
  std::unique_ptr<params::ParameterStore> reference_store_;
  optim::Optimizer optimizer_;
  int64_t state_bytes_;
  DataParallel data_parallel_;
  Stage::ReferenceLogProbs reference_log_probs_;
  Stage stage_;
  std::optional<Stage> reference_stage_;
  std::map<int, placement::Placement> placements_;
  int64_t activation_bytes_ = 0;

  // What this rank has measured in the step that is under way.
  std::optional<model::Losses> losses_;
  std::optional<model::MoeStats> moe_stats_;
  Clocks passes_begin_;
  Clocks passes_end_;
};

}  // namespace ballast::trainer
