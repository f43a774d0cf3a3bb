#pragma once

#include <functional>
#include <map>
#include <utility>

#include "layout/pipeline.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/model/gpt.h"

namespace ballast::trainer {

// On the host.
struct MicroBatch {
  at::Tensor tokens;  // [samples, sequence + 1]: each token is the label of the one before.
  int64_t first_sample = 0;
};

// One rank's chunks of the model, between the stages before and after. It carries out a schedule's
// operations; a job without a pipeline has one chunk and no neighbours.
class Stage {
 public:
  Stage(const params::ParameterStore& store, const ModelConfig& config,
        distributed::Communicator& communicator);

  layout::PipelineSchedule Schedule(int64_t micro_batches) const;

  // Adds this rank's term of the micro-batch's mean loss to `losses`, an fp64 scalar on the device.
  // `context` lacks what the batch tells.
  void Forward(const layout::PipelineOp& operation, const MicroBatch& batch,
               model::ForwardContext context, const at::Tensor& losses);
  void Backward(const layout::PipelineOp& operation);
  // Returns once the neighbours have taken all but so many of the tensors that were sent to each.
  void Drain(int keep = 0);

  model::Gpt& gpt() { return gpt_; }

 private:
  at::Tensor Receive(distributed::PipelineChannel& pipe, int64_t rows) const;

  const params::ParameterStore& store_;
  int64_t hidden_;
  DocumentRules documents_;
  distributed::Communicator& communicator_;
  distributed::TensorParallelGroup tensor_group_;
  model::Gpt gpt_;
  // The backward passes that are due, by chunk and micro-batch.
  std::map<std::pair<int, int64_t>, std::function<void()>> waiting_;
};

}  // namespace ballast::trainer
