#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "layout/pipeline.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/engine/batches.h"
#include "worker/trainer/model/gpt.h"

namespace ballast::trainer {

// This rank's pipeline stage: its model chunks, and the sends and receives around them. A job
// without pipeline parallelism is one stage with one chunk.
class Stage {
 public:
  // Under DPO, the reference model's log-probabilities for each micro-batch, on the last stage.
  using ReferenceLogProbs = std::map<int64_t, at::Tensor>;

  // With `is_reference` the stage fills `reference`, and has no loss. Otherwise it reads from it.
  Stage(const params::ParameterStore& store, const ModelConfig& config,
        distributed::Communicator& communicator, ReferenceLogProbs& reference, bool is_reference);

  // The 1F1B order in which this stage runs a step's forward and backward passes.
  layout::PipelineSchedule Schedule(int64_t micro_batches) const;

  // The last chunk adds this rank's term of the micro-batch's mean loss to `context.losses`. The
  // batch's sizes, positions and masks are filled into `context` here.
  void Forward(const layout::PipelineOp& operation, const MicroBatch& batch,
               model::ForwardContext context);
  void Backward(const layout::PipelineOp& operation);

  // Returns once at most `keep` sends to each neighbouring stage are still in flight.
  void WaitForSends(int keep = 0);

  model::Gpt& gpt() { return gpt_; }

 private:
  // Fills in the batch's part of `context`, and returns its ids on the device.
  at::Tensor Prepare(const MicroBatch& batch, model::ForwardContext& context) const;
  // In training, returns the gradient of `hidden`.
  at::Tensor AddLoss(const at::Tensor& hidden, const at::Tensor& tokens, int64_t micro_batch,
                     const model::ForwardContext& context);

  // Adds any multi-token prediction. Its last hidden states and their gradient then replace those.
  void FinishLosses(at::Tensor& hidden, at::Tensor& gradient, const at::Tensor& tokens,
                    const model::ForwardContext& context) const;

  // Returns the [rows, hidden] activations or gradients that the pass takes from another stage.
  // With 0 rows it takes none.
  at::Tensor BeginPass(const layout::PipelineOp& operation, int64_t rows) const;

  const params::ParameterStore& store_;
  int64_t hidden_;
  DocumentRules documents_;
  int64_t token_multiple_;  // Sequence and context parallelism need equal shards.
  std::optional<DpoConfig> dpo_;
  ReferenceLogProbs& reference_;
  bool is_reference_;
  distributed::Communicator& communicator_;
  distributed::TensorParallelGroup tensor_group_;
  model::Gpt gpt_;
  // The backward passes that have yet to run, by model chunk and micro-batch.
  std::map<std::pair<int, int64_t>, std::function<void()>> waiting_;
};

}  // namespace ballast::trainer
