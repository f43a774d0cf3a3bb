#include "worker/trainer/engine/stage.h"

#include <ATen/ops/empty.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/model/documents.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/losses.h"

namespace ballast::trainer {

using distributed::Direction;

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

  at::Tensor input = BeginPass(operation, chunk.is_first ? 0 : rows.size());
  input = chunk.is_first ? tokens.slice(1, 0, -1)
                         : model::AttachSource(input, [this](const at::Tensor& gradient) {
                             communicator_.pipeline()->Send(Direction::kBackward, gradient);
                           });
  const at::Tensor output = gpt_.Forward(chunk, input, context);
  input.reset();
  if (context.training) context.on_graph_built();
  model::LmLoss loss;
  if (chunk.is_last) {
    loss = gpt_.head().ComputeLoss(output, tokens.slice(1, 1), context);
    context.losses->Add(kLmLoss, loss.mean);
    context.losses->CountTokens(context.tokens(), context.masked_tokens);
  } else {
    communicator_.pipeline()->Send(Direction::kForward, output.detach());
  }
  if (context.training) {
    waiting_[{operation.chunk, operation.micro_batch}] =
        [this, operation, rows, sink = model::AttachSink(output),
         from_loss = std::move(loss.hidden_gradient)]() mutable {
          at::Tensor received = BeginPass({false, operation.chunk, operation.micro_batch},
                                          from_loss.defined() ? 0 : rows.size());
          sink(std::move(from_loss.defined() ? from_loss : received));
        };
  }
}

void Stage::Backward(const layout::PipelineOp& operation) {
  waiting_.extract({operation.chunk, operation.micro_batch}).mapped()();
}

void Stage::WaitForSends(int keep) {
  if (communicator_.pipeline() != nullptr) communicator_.pipeline()->WaitForSends(keep);
}

at::Tensor Stage::BeginPass(const layout::PipelineOp& operation, int64_t rows) const {
  if (communicator_.pipeline() == nullptr) return {};
  at::Tensor incoming =
      rows > 0 ? at::empty({rows, hidden_}, store_.weights().options()) : at::Tensor();
  communicator_.pipeline()->BeginPass(
      operation.is_forward ? Direction::kForward : Direction::kBackward,
      Schedule(0).TimeOf(operation), incoming);
  return incoming;
}

}  // namespace ballast::trainer
