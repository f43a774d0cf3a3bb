#include "worker/trainer/stage.h"

#include "worker/trainer/kernels/device.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/model/documents.h"
#include "worker/trainer/model/graph.h"

namespace ballast::trainer {

Stage::Stage(const model::ParameterStore& store, const model::ModelConfig& config,
             parallel::Communicator& communicator)
    : store_(store),
      hidden_(config.shape.hidden),
      documents_(config.documents),
      communicator_(communicator),
      tensor_group_(communicator.tensor(), config.splits_sequence),
      gpt_(store, config, communicator.experts(), tensor_group_) {}

layout::PipelineSchedule Stage::Schedule(int64_t micro_batches) const {
  const layout::RankGrid& grid = communicator_.grid();
  return {grid.stages, grid.stage(), static_cast<int>(store_.layout().chunks.size()),
          micro_batches};
}

void Stage::Forward(const layout::Operation& operation, const MicroBatch& batch, model::Pass pass,
                    const at::Tensor& losses) {
  const layout::Chunk& chunk = store_.layout().chunks[operation.chunk];
  pass.samples = batch.tokens.size(0);
  pass.sequence = batch.tokens.size(1) - 1;
  pass.first_sample = batch.first_sample;
  const layout::Range rows = tensor_group_.OwnRows(pass.tokens());
  pass.first_row = rows.begin;
  model::MarkDocuments(documents_, batch.tokens.slice(1, 0, -1), store_.device(), pass);
  const at::Tensor tokens = kernels::ToDevice(batch.tokens, store_.device());

  const at::Tensor output = gpt_.Forward(
      chunk,
      chunk.is_first ? tokens.slice(1, 0, -1)
                     : model::AttachSource(Receive(communicator_.activations(), rows.size()),
                                           [this](const at::Tensor& gradient) {
                                             communicator_.gradients().Send(gradient);
                                           }),
      pass);
  if (pass.training) pass.on_graph_built();
  model::Loss loss;
  if (chunk.is_last) {
    loss = gpt_.head().Score(output, tokens.slice(1, 1), pass);
    losses.add_(loss.mean);
  } else {
    communicator_.activations().Send(output.detach());
  }
  if (pass.training) {
    waiting_[{operation.chunk, operation.micro_batch}] =
        [this, rows, sink = model::AttachSink(output),
         own = std::move(loss.hidden_gradient)]() mutable {
          sink(own.defined() ? std::move(own) : Receive(communicator_.gradients(), rows.size()));
        };
  }
}

void Stage::Backward(const layout::Operation& operation) {
  waiting_.extract({operation.chunk, operation.micro_batch}).mapped()();
}

void Stage::Drain(int keep) {
  if (communicator_.grid().stages == 1) return;
  communicator_.activations().Drain(keep);
  communicator_.gradients().Drain(keep);
}

at::Tensor Stage::Receive(parallel::Pipe& pipe, int64_t rows) const {
  at::Tensor tensor = kernels::Empty({rows, hidden_}, store_.weights().options());
  pipe.Receive(tensor);
  return tensor;
}

}  // namespace ballast::trainer
