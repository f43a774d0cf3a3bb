#include "worker/trainer/model/output_head.h"

#include "layout/scratch.h"
#include "worker/trainer/kernels/cross_entropy.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/kernels/product.h"

namespace ballast::model {

OutputHead::OutputHead(const ParameterStore& store, const ModelConfig& config)
    : tied_(config.shape.tied_output),
      weight_(store.Get(tied_ ? "embedding.weight" : "output.weight")) {}

at::Tensor OutputHead::Logits(const at::Tensor& hidden) const {
  return kernels::Multiply(hidden.detach(), weight_.Use().t(), kernels::ProductType(hidden));
}

Loss OutputHead::Score(const at::Tensor& hidden, const at::Tensor& labels, const Pass& pass) const {
  const int64_t tokens = hidden.size(0);
  const int64_t step = layout::LossChunkRows(weight_.weight().size(0));
  const double token_weight = pass.loss_weight / static_cast<double>(tokens);
  const at::Tensor total = kernels::Zeros({}, hidden.options().dtype(at::kDouble));
  Loss loss;
  if (pass.training) loss.hidden_gradient = kernels::Empty(hidden.sizes(), hidden.options());

  for (int64_t begin = 0; begin < tokens; begin += step) {
    const auto chunk = [&](const at::Tensor& all) { return all.slice(0, begin, begin + step); };
    const at::Tensor rows = chunk(hidden.detach());
    const at::Tensor logits = Logits(rows);
    total.add_(kernels::CrossEntropyInPlace(logits, chunk(labels.flatten()), token_weight)
                   .sum(at::kDouble));
    if (!pass.training) continue;
    kernels::Multiply(logits, weight_.weight(), chunk(loss.hidden_gradient),
                      kernels::Into::kReplace);
    kernels::Multiply(logits.t(), rows, weight_.gradient(), kernels::Into::kAdd);
  }
  // A tied matrix gets its last contribution from the embedding.
  if (pass.training && !tied_) weight_.GradientDone();
  loss.mean = total.item<double>() / static_cast<double>(tokens);
  return loss;
}

}  // namespace ballast::model
