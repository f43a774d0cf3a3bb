#include "worker/trainer/model/answer_losses.h"

#include <utility>
#include <vector>

#include <ATen/ops/empty.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/base/device.h"

namespace ballast::model {

namespace {

// This rank's hidden states that predict a trained token, and the way back for their gradient.
class LabelRows {
 public:
  LabelRows(const OutputHead& head, const at::Tensor& local_hidden, const ForwardContext& context)
      : head_(head),
        context_(context),
        packed_(*context.packed),
        places_(Own(packed_.label_rows) - context.shard().begin),
        rows_(head.Begin(local_hidden).index_select(0, places_)) {}

  at::Tensor Losses() const { return head_.CrossEntropy(rows_, Own(packed_.labels)); }

  // Returns the losses, and the gradient of this rank's hidden states. Any weights are those of all
  // the micro-batch's labels.
  std::pair<at::Tensor, at::Tensor> Backward(const at::Tensor& weights) const {
    const OutputHead::Gradient gradient{packed_.weight, weights.defined() ? Own(weights) : weights,
                                        at::empty(rows_.sizes(), rows_.options())};
    const at::Tensor losses = head_.CrossEntropy(rows_, Own(packed_.labels), &gradient);
    const at::Tensor all = at::zeros({context_.shard().size(), rows_.size(1)}, rows_.options());
    return {losses, head_.Finish(all.index_copy_(0, places_, gradient.hidden))};
  }

  at::Tensor LogProbs() const {
    at::Tensor own = head_.group().AllGather(Losses()).sum(0, false, at::kDouble);
    if (packed_.lengths.empty()) return own;
    const at::Tensor losses = own.new_zeros({packed_.labels.numel()});
    Own(losses).copy_(own);
    std::vector<at::Tensor> sums;
    for (const at::Tensor& sample : losses.split_with_sizes(packed_.label_counts))
      sums.push_back(sample.sum());
    return -context_.context_group.AllGather(at::stack(sums).unsqueeze(0)).sum(0);
  }

 private:
  at::Tensor Own(const at::Tensor& by_label) const {
    return by_label.narrow(0, packed_.own_labels.begin, packed_.own_labels.size());
  }

  const OutputHead& head_;
  const ForwardContext& context_;
  const PackedSamples& packed_;
  at::Tensor places_;  // [labels]: their rows in this rank's shard.
  at::Tensor rows_;    // [labels, hidden]
};

// Returns each pair's loss, and its derivative by z.
std::pair<at::Tensor, at::Tensor> PairLosses(const DpoConfig& config, const at::Tensor& z) {
  const at::Tensor margin = z * config.beta;
  if (config.loss == DpoConfig::Loss::kHinge)
    return {(1 - margin).clamp_min(0), (margin < 1).to(at::kDouble) * -config.beta};
  if (config.loss == DpoConfig::Loss::kIpo) {
    const at::Tensor gap = z - 1 / (2 * config.beta);
    return {gap.square(), gap * 2};
  }
  // log sigmoid(-x) is log sigmoid(x) - x.
  return {margin * config.smoothing - at::log_sigmoid(margin),
          (config.smoothing - (-margin).sigmoid()) * config.beta};
}

}  // namespace

at::Tensor SftLoss(const OutputHead& head, const at::Tensor& local_hidden,
                   const ForwardContext& context) {
  const LabelRows rows(head, local_hidden, context);
  const auto [losses, gradient] =
      context.training ? rows.Backward({}) : std::pair(rows.Losses(), at::Tensor());
  context.losses->Add(kLmLoss, losses.sum(at::kDouble) * context.packed->weight);
  if (head.group().index() == 0) context.losses->CountTokens(losses.numel(), 0);
  return gradient;
}

at::Tensor AnswerLogProbs(const OutputHead& head, const at::Tensor& local_hidden,
                          const ForwardContext& context) {
  return LabelRows(head, local_hidden, context).LogProbs();
}

at::Tensor DpoLoss(const DpoConfig& config, const OutputHead& head, const at::Tensor& local_hidden,
                   const at::Tensor& reference, const ForwardContext& context) {
  const PackedSamples& packed = *context.packed;
  const LabelRows rows(head, local_hidden, context);
  const auto on_device = [&reference](const std::vector<int64_t>& values) {
    return base::ToDevice(at::tensor(values, at::kLong), reference.device());
  };
  // These are [pairs, 2], with the chosen answer first.
  const int64_t pairs = reference.numel() / 2;
  const at::Tensor log_probs = rows.LogProbs().view({pairs, 2});
  const at::Tensor per_label =
      on_device(packed.label_counts).clamp_min(1).to(at::kDouble).reciprocal().view({pairs, 2});
  const at::Tensor factors = config.loss == DpoConfig::Loss::kIpo ? per_label : per_label.pow(0);
  const at::Tensor ratios = (log_probs - reference.view({pairs, 2})) * factors;
  const at::Tensor z = ratios.select(1, 0) - ratios.select(1, 1);
  const auto [losses, slopes] = PairLosses(config, z);
  const at::Tensor sft_weights = per_label.select(1, 0) * config.sft_weight;
  if (head.group().index() == 0 && context.context_group.index() == 0) {
    const auto add = [&](const LossTerm& term, const at::Tensor& by_pair) {
      context.losses->Add(term, by_pair.sum(at::kDouble) * packed.weight);
    };
    add(kLmLoss, losses - log_probs.select(1, 0) * sft_weights);
    add(kRewardMargin, z * config.beta);
    add(kRewardAccuracy, z > 0);
    context.losses->CountTokens(pairs, 0);
  }
  if (!context.training) return {};
  // The loss's derivative by each answer's cross-entropy, which is its log-probability negated.
  const at::Tensor weights =
      at::stack({sft_weights - slopes * factors.select(1, 0), slopes * factors.select(1, 1)}, 1);
  std::vector<int64_t> sample_of_label;
  for (int64_t sample = 0; const int64_t count : packed.label_counts)
    sample_of_label.insert(sample_of_label.end(), count, sample++);
  return rows.Backward(weights.flatten().to(at::kFloat).index_select(0, on_device(sample_of_label)))
      .second;
}

}  // namespace ballast::model
