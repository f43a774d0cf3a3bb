#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "layout/pipeline.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/model/gpt.h"

namespace ballast::trainer {

struct MicroBatch {
  // int64 [samples, sequence + 1], on the host. Each token is the label of the one before it.
  at::Tensor tokens;
  int64_t first_sample = 0;  // Its first sample's index in the whole job.
};

// This rank's pipeline stage: its model chunks, and the sends and receives around them. A job
// without pipeline parallelism is one stage with one chunk.
class Stage {
 public:
  Stage(const params::ParameterStore& store, const ModelConfig& config,
        distributed::Communicator& communicator);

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
  // Returns the [rows, hidden] activations or gradients that the pass takes from another stage.
  // With 0 rows it takes none.
  at::Tensor BeginPass(const layout::PipelineOp& operation, int64_t rows) const;

  const params::ParameterStore& store_;
  int64_t hidden_;
  DocumentRules documents_;
  distributed::Communicator& communicator_;
  distributed::TensorParallelGroup tensor_group_;
  model::Gpt gpt_;
  // The backward passes that have yet to run, by model chunk and micro-batch.
  std::map<std::pair<int, int64_t>, std::function<void()>> waiting_;
};

}  // namespace ballast::trainer
