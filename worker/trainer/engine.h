#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "placement/placement.h"
#include "worker/trainer/model/gpt.h"
#include "worker/trainer/optim/digest.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/communicator.h"
#include "worker/trainer/parallel/gradient_reducer.h"
#include "worker/trainer/parallel/weight_gatherer.h"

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

// Of the whole job, and equal on all ranks, except where it says otherwise.
struct StepResult {
  double loss = 0;
  double aux_loss = 0;
  double gradient_norm = 0;
  bool skipped = false;          // The gradient was not finite, and no state has changed.
  parallel::GatherStats gather;  // The worst rank's.
  std::vector<std::vector<double>> expert_tokens;  // By layer and logical expert.
  std::vector<std::vector<int64_t>> slot_tokens;   // This rank's, by layer and local slot.
};

// One rank's model, optimizer and communication. It knows nothing of plans, data or the service.
// All ranks make the same calls in the same order. Failures are exceptions.
class Engine {
 public:
  Engine(const EngineConfig& config, parallel::Communicator& communicator);

  // A step is these two. After the first, each segment's owned part holds the step's gradient.
  void ComputeGradients(const Batches& batches);
  StepResult Update(double learning_rate);

  // The mean loss over all ranks' batches, without dropout.
  double Evaluate(const Batches& batches);

  // For [samples, sequence] tokens: [samples * sequence, vocabulary].
  at::Tensor Logits(const at::Tensor& tokens);

  const placement::Placement& placement(int layer) { return gpt_.dispatcher(layer).placement(); }
  // Between steps.
  void MoveExperts(int layer, const placement::Placement& to);

  uint64_t WeightsDigest(optim::Digested which = optim::Digested::kMasters) const;

  const model::ParameterStore& store() const { return store_; }
  const optim::Optimizer& optimizer() const { return optimizer_; }

  // Measured by the tensor allocator.
  int64_t state_bytes() const { return state_bytes_; }
  int64_t activation_bytes() const { return activation_bytes_; }

 private:
  // Returns the micro-batch's mean loss. `pass` lacks what the batch itself tells.
  double Run(const MicroBatch& batch, model::Pass pass);
  void SumOverRanks(StepResult& result);

  layout::ModelShape shape_;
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
