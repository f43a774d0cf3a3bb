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
      weight_(store.Get(config.shape.tied_output ? "embedding.weight" : "output.weight")) {}

at::Tensor OutputHead::Logits(const at::Tensor& hidden) const {
  at::Tensor logits = kernels::Matmul(hidden.detach(), weight_.WaitForWeight().t(),
                                      kernels::MatmulOutputType(hidden));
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

LmLoss OutputHead::ComputeLoss(const at::Tensor& local_hidden, const at::Tensor& labels,
                               const ForwardContext& context) const {
  const tracing::Span span("output and loss");
  const at::Tensor hidden = group_.AllGatherSequence(local_hidden.detach());  // [tokens, hidden]
  const at::Tensor local_labels = labels.flatten().sub(vocabulary_start_);    // [tokens]
  const int64_t tokens = hidden.size(0);
  const auto unmasked_tokens =
      static_cast<double>(std::max<int64_t>(1, tokens - context.masked_tokens));
  const double token_weight = context.loss_weight / unmasked_tokens * scales_.logits;
  const at::Tensor total = at::zeros({}, hidden.options().dtype(at::kDouble));
  LmLoss loss;
  if (context.training) loss.hidden_gradient = at::empty(hidden.sizes(), hidden.options());

  for (int64_t begin = 0; begin < tokens; begin += chunk_rows_) {
    const auto chunk = [&](const at::Tensor& all) {
      return all.slice(0, begin, begin + chunk_rows_);
    };
    const at::Tensor rows = chunk(hidden);
    const at::Tensor logits = Logits(rows);  // [chunk_rows, vocabulary / tp]
    at::Tensor cap_derivative;               // 1 - tanh^2
    if (scales_.logit_cap > 0 && context.training)
      cap_derivative = logits.div(scales_.logit_cap).square_().neg_().add_(1);
    // From here on, `logits` holds the logits' gradient.
    const at::Tensor losses = kernels::CrossEntropyInPlace(
        logits, chunk(local_labels), token_weight, OtherRanksLogSumExp(logits));
    if (context.loss_mask.defined()) {
      losses.mul_(chunk(context.loss_mask));
      logits.mul_(chunk(context.loss_mask).unsqueeze(1));
    }
    total.add_(losses.sum(at::kDouble));
    if (!context.training) continue;
    if (cap_derivative.defined()) logits.mul_(cap_derivative);
    kernels::Matmul(logits, weight_.weight(), chunk(loss.hidden_gradient), kernels::Into::kReplace);
    kernels::Matmul(logits.t(), rows, weight_.gradient(), kernels::Into::kAdd);
  }
  if (context.training) {
    if (!shares_gradient_with_embedding_) weight_.GradientDone();
    loss.hidden_gradient = group_.ReduceScatterOrAllReduce(loss.hidden_gradient);
  }
  loss.mean = total.div(static_cast<double>(tokens));
  return loss;
}

}  // namespace ballast::model
