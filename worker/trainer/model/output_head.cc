#include "worker/trainer/model/output_head.h"

#include <algorithm>
#include <limits>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/cross_entropy.h"
#include "worker/trainer/kernels/matmul.h"

namespace ballast::model {

OutputHead::OutputHead(const params::ParameterStore& store, const ModelConfig& config,
                       distributed::TensorParallelGroup group)
    : group_(group),
      scales_(config.scales),
      vocabulary_start_(group.Shard(config.shape.vocabulary).begin),
      chunk_rows_(layout::LossChunkRows(layout::CeilDiv(config.shape.vocabulary, group.size()),
                                        !store.device().is_cpu())),
      shares_gradient_with_embedding_(config.shape.tied_output &&
                                      store.layout().chunks.front().is_first),
      weight_(store.Get(config.shape.tied_output ? "embedding.weight" : "output.weight")),
      adapter_(store, config.shape.tied_output ? "embedding" : "output") {}

at::Tensor OutputHead::Logits(const at::Tensor& hidden) const {
  at::Tensor logits =
      kernels::Matmul(hidden.detach(), weight_.weight().t(), kernels::MatmulOutputType(hidden));
  adapter_.AddOutput(hidden.detach(), logits);
  if (scales_.logits != 1) logits.mul_(scales_.logits);
  if (scales_.logit_cap > 0) logits.div_(scales_.logit_cap).tanh_().mul_(scales_.logit_cap);
  return logits;
}

at::Tensor OutputHead::OtherRanksLogSumExp(const at::Tensor& logits) const {
  if (group_.size() == 1) return {};
  const at::Tensor by_rank = group_.AllGather(kernels::LogSumExp(logits));  // [tp, rows]
  by_rank[group_.index()].fill_(-std::numeric_limits<float>::infinity());
  return by_rank.logsumexp(0);
}

at::Tensor OutputHead::Begin(const at::Tensor& local_hidden) const {
  return group_.AllGatherSequence(local_hidden.detach());
}

at::Tensor OutputHead::CrossEntropy(const at::Tensor& rows, const at::Tensor& labels,
                                    const Gradient* gradient) const {
  const tracing::Span span("output and loss");
  // A rank with no rows must open them too, since that may make room by a collective.
  if (gradient != nullptr) {
    for (const params::Parameter* own : {&weight_, &adapter_.b(), &adapter_.a()})
      own->OpenGradient();
  }
  const at::Tensor local_labels = labels.sub(vocabulary_start_);
  at::Tensor losses = at::empty({rows.size(0)}, rows.options().dtype(at::kFloat));
  for (int64_t begin = 0; begin < rows.size(0); begin += chunk_rows_) {
    const auto chunk = [&](const at::Tensor& all) {
      return all.slice(0, begin, begin + chunk_rows_);
    };
    const at::Tensor logits = Logits(chunk(rows));  // [chunk_rows, vocabulary / tp]
    at::Tensor cap_derivative;                      // 1 - tanh^2
    if (scales_.logit_cap > 0 && gradient != nullptr)
      cap_derivative = logits.div(scales_.logit_cap).square_().neg_().add_(1);
    // From here on, `logits` holds the logits' gradient.
    chunk(losses).copy_(kernels::CrossEntropyInPlace(
        logits, chunk(local_labels), gradient != nullptr ? gradient->weight * scales_.logits : 0,
        OtherRanksLogSumExp(logits)));
    if (gradient == nullptr) continue;
    if (gradient->row_weights.defined()) logits.mul_(chunk(gradient->row_weights).unsqueeze(1));
    if (cap_derivative.defined()) logits.mul_(cap_derivative);
    kernels::Matmul(logits, weight_.weight(), chunk(gradient->hidden), kernels::Into::kReplace);
    if (weight_.is_trained())
      kernels::Matmul(logits.t(), chunk(rows), weight_.OpenGradient(), kernels::Into::kAdd);
    adapter_.Backward(chunk(rows), logits, chunk(gradient->hidden));
  }
  return losses;
}

void OutputHead::GradientsDone() const {
  if (!shares_gradient_with_embedding_) weight_.GradientDone();
  adapter_.GradientsDone();
}

at::Tensor OutputHead::Finish(const at::Tensor& hidden_gradient) const {
  return group_.ReduceScatterOrAllReduce(hidden_gradient);
}

LmLoss OutputHead::ComputeLoss(const at::Tensor& local_hidden, const at::Tensor& labels,
                               const ForwardContext& context) const {
  const at::Tensor hidden = Begin(local_hidden);
  const int64_t tokens = context.tokens();
  const at::Tensor mask = context.ShardOf(context.loss_mask);
  const auto unmasked = static_cast<double>(std::max<int64_t>(1, tokens - context.masked_tokens));
  Gradient gradient{context.loss_weight / unmasked, mask};
  if (context.training) gradient.hidden = at::empty(hidden.sizes(), hidden.options());
  const at::Tensor losses = CrossEntropy(hidden, context.ShardOf(labels.flatten()),
                                         context.training ? &gradient : nullptr);
  if (mask.defined()) losses.mul_(mask);
  const at::Tensor total = at::zeros({}, hidden.options().dtype(at::kDouble));
  for (const at::Tensor& chunk : losses.split(chunk_rows_)) total.add_(chunk.sum(at::kDouble));
  return {total.div(static_cast<double>(tokens)),
          context.training ? Finish(gradient.hidden) : at::Tensor()};
}

}  // namespace ballast::model
