#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "common/system/stopwatch.h"
#include "placement/placement.h"
#include "worker/trainer/base/phase_clock.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/distributed/gradient_reducer.h"
#include "worker/trainer/distributed/weight_gatherer.h"
#include "worker/trainer/engine/stage.h"
#include "worker/trainer/engine/step_result.h"
#include "worker/trainer/optim/digest.h"
#include "worker/trainer/optim/optimizer.h"

namespace ballast::trainer {

struct EngineConfig {
  ModelConfig model;
  layout::LayoutOptions layout;
  OptimizerConfig optimizer;
  bool overlap_reduce = false;
  GatherOptions gather;
};

// This rank's micro-batches of one step or evaluation. All ranks have equally many.
struct Batches {
  int64_t count = 0;
  std::function<MicroBatch(int64_t index)> get;
};

// One rank's model, optimizer and communication. It knows nothing of plans, data or the service.
// All ranks make the same calls in the same order. Failures are exceptions.
class Engine {
 public:
  Engine(const EngineConfig& config, distributed::Communicator& communicator);

  // A step is these two. After the first, each segment's owned part holds the step's gradient.
  void ComputeGradients(const Batches& batches);
  StepResult Update(double learning_rate);

  // The mean loss over all ranks' batches, without dropout. It gives up if `interrupted`, which all
  // ranks answer alike, is true between batches.
  std::optional<double> Evaluate(const Batches& batches,
                                 const std::function<bool()>& interrupted = {});

  // For [samples, sequence] tokens: [samples * sequence, vocabulary]. The rank must hold all layers
  // whole.
  at::Tensor Logits(const at::Tensor& tokens);

  const placement::Placement& placement(int layer) const { return placements_.at(layer); }
  // Between steps.
  void MoveExperts(int layer, const placement::Placement& to);

  // For a load: says where the experts are without moving them, and then that all is filled in.
  void NameExperts(int layer, const placement::Placement& where);
  void StateWasRestored(int64_t optimizer_steps);

  uint64_t WeightsDigest(optim::Digested which = optim::Digested::kMasters) const;

  const params::ParameterStore& store() const { return store_; }
  const optim::Optimizer& optimizer() const { return optimizer_; }

  PhaseClock& phases() { return phases_; }
  MemoryUse Memory() const;

 private:
  // Since the engine was made, or for gathers since the last step.
  PassTimes TimesSoFar() const;
  void UpdateExpertBias(const LayerLoad& load) const;

  Stopwatch age_;
  PhaseClock phases_;
  layout::ModelShape shape_;
  double bias_update_rate_;
  distributed::Communicator& communicator_;
  int64_t bytes_before_state_;
  params::ParameterStore store_;
  optim::Optimizer optimizer_;
  int64_t state_bytes_;
  distributed::WeightGatherer gatherer_;
  distributed::GradientReducer reducer_;
  Stage stage_;
  std::map<int, placement::Placement> placements_;  // Of every stage's layers.
  int64_t activation_bytes_ = 0;

  // This rank's share of the step under way.
  at::Tensor losses_;  // On the device: the model's, the balancing loss and the z-loss.
  PassTimes times_;
  model::RoutingTally tally_;
};

}  // namespace ballast::trainer
