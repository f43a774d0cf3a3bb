#include "worker/trainer/model/moe/router_losses.h"

#include <algorithm>
#include <span>
#include <vector>

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/top_k.h"

namespace ballast::model {

namespace {

// What the load-balancing losses count, for all of a micro-batch's tokens.
struct Preferences {
  // [local_tokens, experts]. Each rank has only its own, so the ranks' losses add up to the whole.
  at::Tensor probabilities;
  int64_t first_row;
  // [tokens, top_k]: the choices without the expert bias, group-limited routing or token dropping.
  at::Tensor choices;
};

Preferences PreferencesOf(const RouterLossInputs& in) {
  at::Tensor probabilities = in.scores;
  if (in.config.scores == RouterConfig::Scores::kSoftmax) probabilities = in.scores.softmax(1);
  if (in.config.scores == RouterConfig::Scores::kSigmoid) probabilities = NormalizeRows(in.scores);
  const bool biased = in.expert_bias.defined() || in.config.num_groups > 0 || in.config.round_robin;
  const at::Tensor choices =
      biased ? kernels::TopK(in.scores.detach(), in.choices.size(1)) : in.choices;
  return {probabilities, in.context.first_row, OfAllTokens(choices, in.group, in.context)};
}

// The Switch Transformer's load-balancing loss, averaged over `spans` equal runs of the tokens:
//
//   experts / (top_k * T^2) * sum over e of count[e] * (sum over tokens of probability[token, e])
//
// T is the number of tokens in a run, and count[e] is how many of them choose expert e.
at::Tensor EqualSpansLoss(const Preferences& all, int64_t spans) {
  const int64_t experts = all.probabilities.size(1);
  const at::Tensor chosen = all.choices.view({spans, -1});
  // [spans * experts]. `bincount` would synchronize with the device.
  const at::Tensor counts = chosen.new_zeros({spans, experts})
                                .scatter_add_(1, chosen, chosen.new_ones(chosen.sizes()))
                                .flatten()
                                .to(at::kFloat);
  const double tokens = static_cast<double>(all.choices.size(0)) / static_cast<double>(spans);
  const double scale = static_cast<double>(experts) /
                       static_cast<double>(all.choices.size(1) * spans) / tokens / tokens;
  at::Tensor probabilities = all.probabilities;
  if (const int64_t others = all.choices.size(0) - probabilities.size(0); others > 0)
    probabilities =
        at::constant_pad_nd(probabilities, {0, 0, all.first_row, others - all.first_row});
  return (probabilities.view({spans, -1, experts}).sum(1).flatten() * counts).sum() * scale;
}

// The same loss over runs of these lengths, each weighted by its share of their tokens.
at::Tensor UnequalSpansLoss(const Preferences& all, const std::vector<int64_t>& lengths) {
  const int64_t experts = all.probabilities.size(1);
  std::vector<int64_t> span_of_token;
  std::vector<float> per_token;
  for (int64_t span = 0; const int64_t length : lengths) {
    span_of_token.insert(span_of_token.end(), length, span++);
    per_token.insert(per_token.end(), length, 1 / static_cast<float>(length));
  }
  const int64_t tokens = std::ssize(span_of_token);
  const at::Device device = all.choices.device();
  const at::Tensor spans = base::ToDevice(at::tensor(span_of_token, at::kLong), device);
  const at::Tensor bins =
      (all.choices.narrow(0, 0, tokens) + spans.unsqueeze(1) * experts).flatten();
  const auto own = [&all](const at::Tensor& by_token) {
    return by_token.slice(0, all.first_row, all.first_row + all.probabilities.size(0));
  };
  // For each of this rank's tokens but padding: the counts of its span, over that span's length.
  const at::Tensor shares =
      bins.new_zeros({std::ssize(lengths) * experts})
          .scatter_add_(0, bins, bins.new_ones(bins.sizes()))
          .view({std::ssize(lengths), experts})
          .index_select(0, own(spans)) *
      own(base::ToDevice(at::tensor(per_token, at::kFloat), device)).unsqueeze(1);
  return (all.probabilities.narrow(0, 0, shares.size(0)) * shares).sum() *
         (static_cast<double>(experts) /
          static_cast<double>(all.choices.size(1) * std::max<int64_t>(1, tokens)));
}

// Megatron's `aux_loss` balances the micro-batch as a whole.
at::Tensor AuxLoss(const RouterLossInputs& in) {
  return in.context.packed ? UnequalSpansLoss(PreferencesOf(in), {in.context.packed->tokens})
                           : EqualSpansLoss(PreferencesOf(in), 1);
}

// Megatron's `seq_aux_loss` balances each sequence.
at::Tensor SeqAuxLoss(const RouterLossInputs& in) {
  return in.context.packed ? UnequalSpansLoss(PreferencesOf(in), in.context.packed->lengths)
                           : EqualSpansLoss(PreferencesOf(in), in.context.samples);
}

// ST-MoE's router z-loss: the mean over the tokens of logsumexp(logits)^2.
at::Tensor ZLoss(const RouterLossInputs& in) {
  const at::Tensor terms = in.logits.logsumexp(1).square();
  if (!in.context.packed) return terms.sum() / in.context.tokens();
  return terms.narrow(0, 0, terms.numel() - in.context.Padding(terms.numel())).sum() /
         std::max<int64_t>(1, in.context.packed->tokens);
}

}  // namespace

std::span<const RouterLoss> RouterLosses() {
  static constexpr RouterLoss kLosses[] = {
      {kAuxLoss, AuxLoss}, {kSeqAuxLoss, SeqAuxLoss}, {kZLoss, ZLoss}};
  return kLosses;
}

at::Tensor OfAllTokens(const at::Tensor& local, const distributed::TensorParallelGroup& group,
                       const ForwardContext& context) {
  return context.context_group.AllGather(group.AllGatherSequence(local));
}

at::Tensor NormalizeRows(const at::Tensor& scores) {
  return scores / (scores.sum(1, /*keepdim=*/true) + 1e-20);
}

}  // namespace ballast::model
