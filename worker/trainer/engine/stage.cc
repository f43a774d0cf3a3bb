#include "worker/trainer/engine/stage.h"

#include <ATen/ops/empty.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/model/documents.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::trainer {

Stage::Stage(const params::ParameterStore& store, const ModelConfig& config,
             distributed::Communicator& communicator)
    : store_(store),
      hidden_(config.shape.hidden),
      documents_(config.documents),
      communicator_(communicator),
      tensor_group_(communicator.tensor(), config.sequence_parallel),
      gpt_(store, config, communicator.experts(), tensor_group_) {}

layout::PipelineSchedule Stage::Schedule(int64_t micro_batches) const {
  const layout::RankGrid& grid = communicator_.grid();
  return {grid.stages, grid.stage(), static_cast<int>(store_.layout().chunks.size()),
          micro_batches};
}

void Stage::Forward(const layout::PipelineOp& operation, const MicroBatch& batch,
                    model::ForwardContext context, const at::Tensor& losses) {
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
  model::Loss loss;
  if (chunk.is_last) {
    loss = gpt_.head().Score(output, tokens.slice(1, 1), context);
    losses.add_(loss.mean);
  } else {
    communicator_.activations().Send(output.detach());
  }
  if (context.training) {
    waiting_[{operation.chunk, operation.micro_batch}] =
        [this, rows, sink = model::AttachSink(output),
         own = std::move(loss.hidden_gradient)]() mutable {
          sink(own.defined() ? std::move(own) : Receive(communicator_.gradients(), rows.size()));
        };
  }
}

void Stage::Backward(const layout::PipelineOp& operation) {
  waiting_.extract({operation.chunk, operation.micro_batch}).mapped()();
}

void Stage::Drain(int keep) {
  if (communicator_.grid().stages == 1) return;
  communicator_.activations().Drain(keep);
  communicator_.gradients().Drain(keep);
}

at::Tensor Stage::Receive(distributed::PipelineChannel& pipe, int64_t rows) const {
  at::Tensor tensor = at::empty({rows, hidden_}, store_.weights().options());
  pipe.Receive(tensor);
  return tensor;
}

}  // namespace ballast::trainer
