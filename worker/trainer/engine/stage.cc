#include "worker/trainer/engine/stage.h"

#include <optional>

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/model/answer_losses.h"
#include "worker/trainer/model/documents.h"
#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/losses.h"

namespace ballast::trainer {

using distributed::Direction;

Stage::Stage(const params::ParameterStore& store, const ModelConfig& config,
             distributed::Communicator& communicator, ReferenceLogProbs& reference,
             bool is_reference)
    : store_(store),
      hidden_(config.shape.hidden),
      documents_(config.documents),
      token_multiple_(int64_t{communicator.context_parallel().size()} *
                      (config.sequence_parallel ? communicator.tensor_parallel().size() : 1)),
      dpo_(config.dpo),
      reference_(reference),
      is_reference_(is_reference),
      communicator_(communicator),
      tensor_group_(communicator.tensor_parallel(), config.sequence_parallel),
      gpt_(store, config, communicator.expert_parallel(), tensor_group_) {}

layout::PipelineSchedule Stage::Schedule(int64_t micro_batches) const {
  const layout::RankGrid& grid = communicator_.grid();
  return {grid.stages, grid.stage(), static_cast<int>(store_.layout().chunks.size()),
          micro_batches};
}

at::Tensor Stage::Prepare(const MicroBatch& batch, model::ForwardContext& context) const {
  context.context_group = distributed::ContextParallelGroup(communicator_.context_parallel());
  if (const std::optional<ConversationBatch>& own = batch.conversations) {
    context.loss_weight = own->token_share;
    return model::MarkConversations(own->samples,
                                    {.first_token = own->first_token, .weight = own->weight},
                                    token_multiple_, store_.device(), context);
  }
  context.samples = batch.tokens.size(0);
  context.sequence = batch.tokens.size(1) - 1;
  context.first_sample = batch.first_sample;
  model::MarkDocuments(documents_, batch.tokens.slice(1, 0, -1), store_.device(), context);
  // A shard's rows do not tell their positions.
  if (context.context_group.size() > 1 && !context.positions.defined()) {
    context.positions = at::arange(context.tokens(), at::dtype(at::kLong).device(store_.device()))
                            .remainder_(context.sequence);
  }
  return base::ToDevice(batch.tokens, store_.device());
}

at::Tensor Stage::AddLoss(const at::Tensor& hidden, const at::Tensor& tokens, int64_t micro_batch,
                          const model::ForwardContext& context) {
  const params::WeightsInUse in_use = gpt_.head().UseWeights();
  if (is_reference_) {
    reference_[micro_batch] = model::AnswerLogProbs(gpt_.head(), hidden, context);
    return {};
  }
  if (dpo_) return model::DpoLoss(*dpo_, gpt_.head(), hidden, reference_.at(micro_batch), context);
  if (context.packed) return model::SftLoss(gpt_.head(), hidden, context);
  const model::LmLoss loss = gpt_.head().ComputeLoss(hidden, tokens.slice(1, 1), context);
  context.losses->Add(kLmLoss, loss.mean);
  context.losses->CountTokens(context.tokens(), context.masked_tokens);
  return loss.hidden_gradient;
}

void Stage::FinishLosses(at::Tensor& hidden, at::Tensor& gradient, const at::Tensor& tokens,
                         const model::ForwardContext& context) const {
  for (const model::PredictionModule& module : gpt_.prediction()) {
    model::PredictionModule::Predicted next = module.Forward({hidden, gradient}, tokens, context);
    hidden = std::move(next.hidden);
    gradient = std::move(next.gradient);
    context.on_graph_built();
  }
  gpt_.head().GradientsDone();
}

void Stage::Forward(const layout::PipelineOp& operation, const MicroBatch& batch,
                    model::ForwardContext context) {
  const layout::ModelChunk& chunk = store_.layout().chunks[operation.chunk];
  const at::Tensor tokens = Prepare(batch, context);
  const layout::Range rows = tensor_group_.SequenceShard(context.shard().size());
  context.first_row = context.shard().begin + rows.begin;

  at::Tensor input = BeginPass(operation, chunk.is_first ? 0 : rows.size());
  input = chunk.is_first ? tokens.slice(1, 0, context.sequence)
                         : model::AttachSource(input, [this](const at::Tensor& gradient) {
                             communicator_.pipeline()->Send(Direction::kBackward, gradient);
                           });
  at::Tensor output = gpt_.Forward(chunk, input, context);
  input.reset();
  if (context.training) context.on_graph_built();
  at::Tensor hidden_gradient;
  if (chunk.is_last) {
    hidden_gradient = AddLoss(output, tokens, operation.micro_batch, context);
    if (context.training) FinishLosses(output, hidden_gradient, tokens, context);
  } else {
    communicator_.pipeline()->Send(Direction::kForward, output.detach());
  }
  if (context.training) {
    waiting_[{operation.chunk, operation.micro_batch}] =
        [this, operation, rows, sink = model::AttachSink(output),
         from_loss = std::move(hidden_gradient)]() mutable {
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
