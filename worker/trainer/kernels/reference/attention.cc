#include <algorithm>
#include <limits>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "layout/range.h"
#include "worker/trainer/kernels/reference/ops.h"
#include "worker/trainer/kernels/reference/random.h"

namespace ballast::kernels::reference {
namespace {

// A block of queries has at most this many scores, and needs about ten fp32 tensors of that size.
constexpr int64_t kScoresAtOnce = 8 << 20;

// Attention for a range of query positions, in all samples and in the heads that share one key
// head. It computes in fp32, on [batch, heads, positions, ...] tensors.
class QueryBlock {
 public:
  QueryBlock(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t key_head,
             layout::Range queries)
      : sizes_(inputs, options.scale_factor),
        key_head_(key_head),
        queries_(queries),
        first_key_(options.WindowStart(queries.begin)),
        query_(OfQueries(inputs.query).to(at::kFloat)),
        key_(OfKeys(inputs.key).to(at::kFloat)),
        value_(OfKeys(inputs.value).to(at::kFloat)),
        kept_(DropoutMasks(options).slice(3, first_key_)) {
    at::Tensor scores = query_.matmul(key_.mT()) * sizes_.scale;
    if (options.score_cap > 0) {
      const at::Tensor tanh = (scores / options.score_cap).tanh();
      cap_slopes_ = 1 - tanh.square();
      scores = tanh * options.score_cap;
    }
    scores = scores.masked_fill(AttentionMask(inputs, options, queries).slice(3, first_key_),
                                -std::numeric_limits<float>::infinity());
    probabilities_ = scores.softmax(-1);
    if (!options.sinks.defined()) return;
    const at::Tensor sinks = options.sinks.narrow(0, key_head * sizes_.group, sizes_.group);
    const at::Tensor lead = sinks.view({-1, 1, 1}) - scores.logsumexp(-1, /*keepdim=*/true);
    sink_probabilities_ = lead.sigmoid();
    probabilities_ = probabilities_ * (-lead).sigmoid();
  }

  void Forward(const at::Tensor& output) const {
    OfQueries(output).copy_((probabilities_ * kept_).matmul(value_));
  }

  // Writes the queries' and the sinks' gradients, and adds to those of the keys and values.
  void Backward(const at::Tensor& output_gradient, const AttentionGradients& gradients) const {
    const at::Tensor gradient = OfQueries(output_gradient).to(at::kFloat);
    const at::Tensor weighted = gradient.matmul(value_.mT()) * kept_ * probabilities_;
    const at::Tensor mean = weighted.sum(-1, true);
    at::Tensor scores = (weighted - probabilities_ * mean) * sizes_.scale;
    if (cap_slopes_.defined()) scores = scores * cap_slopes_;
    OfQueries(gradients.query).copy_(scores.matmul(key_));
    OfKeys(gradients.key).add_(scores.mT().matmul(query_).sum(1, true));
    OfKeys(gradients.value).add_((probabilities_ * kept_).mT().matmul(gradient).sum(1, true));
    if (gradients.sinks.defined())
      OfQueries(gradients.sinks).copy_((-sink_probabilities_ * mean).squeeze(3));
  }

 private:
  // [batch, heads, queries, all keys up to the last query's]
  at::Tensor DropoutMasks(const AttentionOptions& options) const {
    if (options.dropout.rate == 0) return query_.new_ones({1, 1, 1, queries_.end});
    std::vector<int64_t> tokens;
    for (int64_t sample = 0; sample < sizes_.batch; ++sample) {
      for (int64_t i = queries_.begin; i < queries_.end; ++i)
        tokens.push_back(sample * sizes_.sequence + i);
    }
    std::vector<at::Tensor> masks;
    for (int64_t head = key_head_ * sizes_.group; head < (key_head_ + 1) * sizes_.group; ++head) {
      masks.push_back(
          DropoutFactors(options.dropout.ForHead(head), tokens, queries_.end, query_.device())
              .view({sizes_.batch, queries_.size(), queries_.end}));
    }
    at::Tensor kept = at::stack(masks, 1);
    if (!options.documents.restarts_dropout) return kept;
    const at::Tensor first = options.documents.first_key.view({sizes_.batch, 1, -1, 1})
                                 .slice(2, queries_.begin, queries_.end);
    return kept.gather(
        3, (at::arange(queries_.end, first.options()) - first).clamp_min(0).expand_as(kept));
  }

  at::Tensor OfQueries(const at::Tensor& all) const {
    return all.narrow(1, queries_.begin - sizes_.first_query, queries_.size())
        .narrow(2, key_head_ * sizes_.group, sizes_.group)
        .transpose(1, 2);
  }
  at::Tensor OfKeys(const at::Tensor& all) const {
    return all.slice(1, first_key_, queries_.end).narrow(2, key_head_, 1).transpose(1, 2);
  }

  AttentionSizes sizes_;
  int64_t key_head_;
  layout::Range queries_;
  int64_t first_key_;
  at::Tensor query_, key_, value_, kept_, probabilities_;
  at::Tensor cap_slopes_, sink_probabilities_;  // Each is undefined without its option.
};

template <typename Body>
void ForEachQueryBlock(const QueryKeyValue& inputs, const AttentionOptions& options,
                       const Body& body) {
  const AttentionSizes sizes(inputs);
  const int64_t step =
      std::max<int64_t>(1, kScoresAtOnce / (sizes.batch * sizes.group * sizes.sequence));
  for (int64_t key_head = 0; key_head < sizes.key_heads; ++key_head) {
    for (int64_t begin = sizes.first_query; begin < sizes.sequence; begin += step) {
      body(QueryBlock(inputs, options, key_head, {begin, std::min(begin + step, sizes.sequence)}));
    }
  }
}

}  // namespace

Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  at::Tensor output = EmptyAttentionOutput(inputs);
  ForEachQueryBlock(inputs, options, [&](const QueryBlock& block) { block.Forward(output); });
  return {output};
}

AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& /*forward*/,
                                     const at::Tensor& output_gradient) {
  const at::TensorOptions wide = inputs.key.options().dtype(at::kFloat);
  const AttentionGradients sums{
      at::empty(inputs.query.sizes(), inputs.query.options()), at::zeros(inputs.key.sizes(), wide),
      at::zeros(inputs.value.sizes(), wide), EmptySinkGradients(inputs, options)};
  ForEachQueryBlock(inputs, options,
                    [&](const QueryBlock& block) { block.Backward(output_gradient, sums); });
  return {sums.query, sums.key.type_as(inputs.key), sums.value.type_as(inputs.value), sums.sinks};
}

}  // namespace ballast::kernels::reference
