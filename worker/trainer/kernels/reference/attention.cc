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
        query_(OfQueries(inputs.query).to(at::kFloat)),
        key_(OfKeys(inputs.key).to(at::kFloat)),
        value_(OfKeys(inputs.value).to(at::kFloat)),
        probabilities_((query_.matmul(key_.mT()) * sizes_.scale)
                           .masked_fill(AttentionMask(inputs, options, queries),
                                        -std::numeric_limits<float>::infinity())
                           .softmax(-1)) {
    std::vector<int64_t> tokens;
    for (int64_t sample = 0; sample < sizes_.batch; ++sample) {
      for (int64_t i = queries.begin; i < queries.end; ++i)
        tokens.push_back(sample * sizes_.sequence + i);
    }
    std::vector<at::Tensor> masks;
    for (int64_t head = key_head * sizes_.group; head < (key_head + 1) * sizes_.group; ++head) {
      masks.push_back(
          DropoutFactors(options.dropout.ForHead(head), tokens, queries.end, query_.device())
              .view({sizes_.batch, queries.size(), queries.end}));
    }
    kept_ = at::stack(masks, 1);
    if (!options.documents.restarts_dropout) return;
    const at::Tensor first = options.documents.first_key.view({sizes_.batch, 1, -1, 1})
                                 .slice(2, queries.begin, queries.end);
    kept_ = kept_.gather(
        3, (at::arange(queries.end, first.options()) - first).clamp_min(0).expand_as(kept_));
  }

  void Forward(const at::Tensor& output) const {
    OfQueries(output).copy_((probabilities_ * kept_).matmul(value_));
  }

  // Writes the queries' gradients, and adds to those of the keys and values.
  void Backward(const at::Tensor& output_gradient, const QueryKeyValue& gradients) const {
    const at::Tensor gradient = OfQueries(output_gradient).to(at::kFloat);
    const at::Tensor weighted = gradient.matmul(value_.mT()) * kept_ * probabilities_;
    const at::Tensor scores = (weighted - probabilities_ * weighted.sum(-1, true)) * sizes_.scale;
    OfQueries(gradients.query).copy_(scores.matmul(key_));
    OfKeys(gradients.key).add_(scores.mT().matmul(query_).sum(1, true));
    OfKeys(gradients.value).add_((probabilities_ * kept_).mT().matmul(gradient).sum(1, true));
  }

 private:
  at::Tensor OfQueries(const at::Tensor& all) const {
    return all.slice(1, queries_.begin, queries_.end)
        .narrow(2, key_head_ * sizes_.group, sizes_.group)
        .transpose(1, 2);
  }
  at::Tensor OfKeys(const at::Tensor& all) const {
    return all.slice(1, 0, queries_.end).narrow(2, key_head_, 1).transpose(1, 2);
  }

  AttentionSizes sizes_;
  int64_t key_head_;
  layout::Range queries_;
  at::Tensor query_, key_, value_, probabilities_, kept_;
};

template <typename Body>
void ForEachQueryBlock(const QueryKeyValue& inputs, const AttentionOptions& options,
                       const Body& body) {
  const AttentionSizes sizes(inputs);
  const int64_t step =
      std::max<int64_t>(1, kScoresAtOnce / (sizes.batch * sizes.group * sizes.sequence));
  for (int64_t key_head = 0; key_head < sizes.key_heads; ++key_head) {
    for (int64_t begin = 0; begin < sizes.sequence; begin += step) {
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

QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const Attended& /*forward*/, const at::Tensor& output_gradient) {
  const at::TensorOptions wide = inputs.key.options().dtype(at::kFloat);
  const QueryKeyValue sums{at::empty(inputs.query.sizes(), inputs.query.options()),
                           at::zeros(inputs.key.sizes(), wide),
                           at::zeros(inputs.value.sizes(), wide)};
  ForEachQueryBlock(inputs, options,
                    [&](const QueryBlock& block) { block.Backward(output_gradient, sums); });
  return {sums.query, sums.key.type_as(inputs.key), sums.value.type_as(inputs.value)};
}

}  // namespace ballast::kernels::reference
