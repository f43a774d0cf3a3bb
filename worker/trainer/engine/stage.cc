#include "worker/trainer/engine/stage.h"

#include <ATen/ops/empty.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/model/documents.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/losses.h"

namespace ballast::trainer {

Stage::Stage(const params::ParameterStore& store, const ModelConfig& config,
             distributed::Communicator& communicator)
    : store_(store),
      hidden_(config.shape.hidden),
      documents_(config.documents),
      communicator_(communicator),
      tensor_group_(communicator.tensor_parallel(), config.sequence_parallel),
      gpt_(store, config, communicator.expert_parallel(), tensor_group_) {}

layout::PipelineSchedule Stage::Schedule(int64_t micro_batches) const {
  const layout::RankGrid& grid = communicator_.grid();
  return {grid.stages, grid.stage(), static_cast<int>(store_.layout().chunks.size()),
          micro_batches};
}

void Stage::Forward(const layout::PipelineOp& operation, const MicroBatch& batch,
                    model::ForwardContext context) {
  const layout::ModelChunk& chunk = store_.layout().chunks[operation.chunk];
  context.samples = batch.tokens.size(0);
  context.sequence = batch.tokens.size(1) - 1;
  context.first_sample = batch.first_sample;
  const layout::Range rows = tensor_group_.SequenceShard(context.tokens());
  context.first_row = rows.begin;
  model::MarkDocuments(documents_, batch.tokens.slice(1, 0, -1), store_.device(), context);
  const at::Tensor tokens = base::ToDevice(batch.tokens, store_.device());

  const at::Tensor output = gpt_.Forward(
      chunk,
      chunk.is_first ? tokens.slice(1, 0, -1)
                     : model::AttachSource(Receive(communicator_.activations(), rows.size()),
                                           [this](const at::Tensor& gradient) {
                                             communicator_.gradients().Send(gradient);
                                           }),
      context);
  if (context.training) context.on_graph_built();
  model::LmLoss loss;
  if (chunk.is_last) {
    loss = gpt_.head().ComputeLoss(output, tokens.slice(1, 1), context);
    context.losses->Add(kLmLoss, loss.mean);
  } else {
    communicator_.activations().Send(output.detach());
  }
  if (context.training) {
    waiting_[{operation.chunk, operation.micro_batch}] =
        [this, rows, sink = model::AttachSink(output),
         from_loss = std::move(loss.hidden_gradient)]() mutable {
          sink(from_loss.defined() ? std::move(from_loss)
                                   : Receive(communicator_.gradients(), rows.size()));
        };
  }
}

void Stage::Backward(const layout::PipelineOp& operation) {
  waiting_.extract({operation.chunk, operation.micro_batch}).mapped()();
}

void Stage::WaitForSends(int keep) {
  if (communicator_.grid().stages == 1) return;
  communicator_.activations().WaitForSends(keep);
  communicator_.gradients().WaitForSends(keep);
}

at::Tensor Stage::Receive(distributed::PipelineChannel& channel, int64_t rows) const {
  at::Tensor tensor = at::empty({rows, hidden_}, store_.weights().options());
  channel.Receive(tensor);
  return tensor;
}

}  // namespace ballast::trainer
