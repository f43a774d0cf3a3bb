#include "worker/trainer/model/output_head.h"

#include <algorithm>
#include <limits>

#include "layout/scratch.h"
#include "worker/trainer/kernels/cross_entropy.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/kernels/product.h"
#include "worker/trainer/timeline.h"

namespace ballast::model {

OutputHead::OutputHead(const ParameterStore& store, const ModelConfig& config,
                       parallel::TensorGroup group)
    : group_(group),
      scales_(config.scales),
      first_id_(group.Share(config.shape.vocabulary).begin),
      chunk_rows_(layout::LossChunkRows(layout::CeilDiv(config.shape.vocabulary, group.size()))),
      embedding_follows_(config.shape.tied_output && store.layout().chunks.front().is_first),
      weight_(store.Get(config.shape.tied_output ? "embedding.weight" : "output.weight")) {}

at::Tensor OutputHead::Logits(const at::Tensor& hidden) const {
  at::Tensor logits =
      kernels::Multiply(hidden.detach(), weight_.Use().t(), kernels::ProductType(hidden));
  if (scales_.logits != 1) logits.mul_(scales_.logits);
  if (scales_.logit_cap > 0) logits.div_(scales_.logit_cap).tanh_().mul_(scales_.logit_cap);
  return logits;
}

at::Tensor OutputHead::Elsewhere(const at::Tensor& logits) const {
  if (group_.size() == 1) return {};
  const at::Tensor by_rank = group_.Stack(kernels::LogSumExp(logits));
  by_rank[group_.index()].fill_(-std::numeric_limits<float>::infinity());
  return by_rank.logsumexp(0);
}

Loss OutputHead::Score(const at::Tensor& own_rows, const at::Tensor& labels,
                       const Pass& pass) const {
  const timeline::Span span("output and loss");
  const at::Tensor hidden = group_.AllRows(own_rows.detach());
  const at::Tensor columns = labels.flatten().sub(first_id_);
  const int64_t tokens = hidden.size(0);
  const auto counted = static_cast<double>(std::max<int64_t>(1, tokens - pass.masked_tokens));
  const double token_weight = pass.loss_weight / counted * scales_.logits;
  const at::Tensor total = kernels::Zeros({}, hidden.options().dtype(at::kDouble));
  Loss loss;
  if (pass.training) loss.hidden_gradient = kernels::Empty(hidden.sizes(), hidden.options());

  for (int64_t begin = 0; begin < tokens; begin += chunk_rows_) {
    const auto chunk = [&](const at::Tensor& all) {
      return all.slice(0, begin, begin + chunk_rows_);
    };
    const at::Tensor rows = chunk(hidden);
    const at::Tensor logits = Logits(rows);
    at::Tensor cap_slope;
    if (scales_.logit_cap > 0 && pass.training)
      cap_slope = logits.div(scales_.logit_cap).square_().neg_().add_(1);
    const at::Tensor losses =
        kernels::CrossEntropyInPlace(logits, chunk(columns), token_weight, Elsewhere(logits));
    if (pass.in_loss.defined()) {
      losses.mul_(chunk(pass.in_loss));
      logits.mul_(chunk(pass.in_loss).unsqueeze(1));
    }
    total.add_(losses.sum(at::kDouble));
    if (!pass.training) continue;
    if (cap_slope.defined()) logits.mul_(cap_slope);
    kernels::Multiply(logits, weight_.weight(), chunk(loss.hidden_gradient),
                      kernels::Into::kReplace);
    kernels::Multiply(logits.t(), rows, weight_.gradient(), kernels::Into::kAdd);
  }
  if (pass.training) {
    if (!embedding_follows_) weight_.GradientDone();
    loss.hidden_gradient = group_.Sum(loss.hidden_gradient);
  }
  loss.mean = total.div(counted);
  return loss;
}

}  // namespace ballast::model
