#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "placement/placement.h"
#include "worker/trainer/model/gpt.h"
#include "worker/trainer/optim/digest.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/communicator.h"
#include "worker/trainer/parallel/gradient_reducer.h"
#include "worker/trainer/parallel/weight_gatherer.h"
#include "worker/trainer/phase_clock.h"

namespace ballast::trainer {

struct EngineConfig {
  model::ModelConfig model;
  layout::LayoutOptions layout;
  optim::OptimizerConfig optimizer;
  bool overlap_reduce = false;
  parallel::GatherOptions gather;
};

struct MicroBatch {
  at::Tensor tokens;  // [samples, sequence + 1]: each token is the label of the one before.
  int64_t first_sample = 0;
};

// This rank's micro-batches of one step or evaluation. All ranks have equally many.
struct Batches {
  int64_t count = 0;
  std::function<MicroBatch(int64_t index)> get;
};

// One MoE layer's step. Of the whole job and equal on all ranks, except where it says otherwise.
struct LayerLoad {
  int layer = 0;
  std::vector<double> expert_tokens;  // By logical expert.
  std::vector<int64_t> rank_tokens;   // By expert-parallel rank: what it processed.
  int64_t dropped = 0;
  double busiest_seconds = 0;  // The longest that an expert-parallel rank's experts took.
  int64_t copies = 0;          // In this rank's expert group.
  int64_t own_tokens = 0;
  double own_seconds = 0;
};

// Measured by the tensor allocator and the system.
struct MemoryUse {
  int64_t state_bytes = 0;
  int64_t activation_bytes = 0;
  int64_t peak_resident_bytes = 0;
};

// Of the whole job, and equal on all ranks.
struct StepResult {
  double loss = 0;
  double aux_loss = 0;
  double z_loss = 0;
  double gradient_norm = 0;
  bool skipped = false;          // The gradient was not finite, and no state has changed.
  parallel::GatherStats gather;  // The worst rank's.
  std::vector<LayerLoad> layers;
  std::vector<MemoryUse> memory;  // By rank.
};

// One rank's model, optimizer and communication. It knows nothing of plans, data or the service.
// All ranks make the same calls in the same order. Failures are exceptions.
class Engine {
 public:
  Engine(const EngineConfig& config, parallel::Communicator& communicator);

  // A step is these two. After the first, each segment's owned part holds the step's gradient.
  void ComputeGradients(const Batches& batches);
  StepResult Update(double learning_rate);

  // The mean loss over all ranks' batches, without dropout. It gives up if `interrupted`, which all
  // ranks answer alike, is true before a batch.
  std::optional<double> Evaluate(const Batches& batches,
                                 const std::function<bool()>& interrupted = {});

  // For [samples, sequence] tokens: [samples * sequence, vocabulary].
  at::Tensor Logits(const at::Tensor& tokens);

  const placement::Placement& placement(int layer) { return gpt_.dispatcher(layer).placement(); }
  // Between steps.
  void MoveExperts(int layer, const placement::Placement& to);

  // For a load: says where the experts are without moving them, and then that all is filled in.
  void NameExperts(int layer, const placement::Placement& where);
  void StateWasRestored(int64_t optimizer_steps);

  uint64_t WeightsDigest(optim::Digested which = optim::Digested::kMasters) const;

  const model::ParameterStore& store() const { return store_; }
  const optim::Optimizer& optimizer() const { return optimizer_; }

  PhaseClock& phases() { return phases_; }
  MemoryUse Memory() const;

 private:
  // Returns the micro-batch's mean loss. `pass` lacks what the batch itself tells.
  double Run(const MicroBatch& batch, model::Pass pass);
  void SumIntegers(StepResult& result);
  void SumFloats(StepResult& result);
  void UpdateExpertBias(const LayerLoad& load) const;

  PhaseClock phases_;
  layout::ModelShape shape_;
  double bias_update_rate_;
  parallel::Communicator& communicator_;
  int64_t bytes_before_state_;
  model::ParameterStore store_;
  optim::Optimizer optimizer_;
  int64_t state_bytes_;
  parallel::WeightGatherer gatherer_;
  parallel::GradientReducer reducer_;
  model::Gpt gpt_;
  int64_t activation_bytes_ = 0;

  // This rank's share of the step under way.
  double loss_ = 0;
  model::RoutingTally tally_;
};

}  // namespace ballast::trainer
