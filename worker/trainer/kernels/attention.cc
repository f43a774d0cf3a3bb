#include "worker/trainer/kernels/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "layout/scratch.h"
#include "worker/trainer/kernels/cpu/softmax.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::kernels {
namespace {

struct Sizes {
  explicit Sizes(const QueryKeyValue& inputs, double gain = 1)
      : batch(inputs.query.size(0)),
        sequence(inputs.query.size(1)),
        heads(inputs.query.size(2)),
        key_heads(inputs.key.size(2)),
        head_size(inputs.query.size(3)),
        group(heads / key_heads),
        scale(static_cast<float>(gain) / std::sqrt(static_cast<float>(head_size))) {}

  int64_t batch, sequence, heads, key_heads, head_size;
  int64_t group;  // Query heads for each key head.
  float scale;
};

Dropout ForHead(Dropout dropout, int64_t head) {
  dropout.key = dropout.key.With(dropout.first_head + head);
  return dropout;
}

// The whole computation in fp32, on [batch, heads, sequence, ...] tensors.
class PlainAttention {
 public:
  PlainAttention(const QueryKeyValue& inputs, const AttentionOptions& options)
      : sizes_(inputs, options.gain),
        dtype_(inputs.query.scalar_type()),
        query_(HeadsFirst(inputs.query)),
        key_(HeadsFirst(inputs.key).repeat_interleave(sizes_.group, 1)),
        value_(HeadsFirst(inputs.value).repeat_interleave(sizes_.group, 1)) {
    const int64_t length = sizes_.sequence;
    at::Tensor hidden = at::ones({length, length}, query_.options().dtype(at::kBool)).triu(1);
    if (const at::Tensor& first = options.first_visible; first.defined()) {
      hidden = hidden | (at::arange(length, first.options()) < first.view({-1, 1, length, 1}));
    }
    probabilities_ = (query_.matmul(key_.mT()) * sizes_.scale)
                         .masked_fill(hidden, -std::numeric_limits<float>::infinity())
                         .softmax(-1);
    std::vector<at::Tensor> masks;
    masks.reserve(sizes_.heads);
    for (int64_t head = 0; head < sizes_.heads; ++head) {
      masks.push_back(DropoutFactors(ForHead(options.dropout, head), sizes_.batch * length, length,
                                     query_.device())
                          .view({sizes_.batch, length, length}));
    }
    kept_ = at::stack(masks, 1);
  }

  at::Tensor Output() const { return TokensFirst((probabilities_ * kept_).matmul(value_)); }

  QueryKeyValue Gradients(const at::Tensor& output_gradient) const {
    const at::Tensor gradient = HeadsFirst(output_gradient);
    const at::Tensor products = gradient.matmul(value_.mT()) * kept_ * probabilities_;
    const at::Tensor scores = (products - probabilities_ * products.sum(-1, true)) * sizes_.scale;
    return {TokensFirst(scores.matmul(key_)), TokensFirst(SumGroups(scores.mT().matmul(query_))),
            TokensFirst(SumGroups((probabilities_ * kept_).mT().matmul(gradient)))};
  }

 private:
  static at::Tensor HeadsFirst(const at::Tensor& x) { return x.transpose(1, 2).to(at::kFloat); }
  at::Tensor TokensFirst(const at::Tensor& x) const {
    return x.transpose(1, 2).to(dtype_).contiguous();
  }
  at::Tensor SumGroups(const at::Tensor& x) const {
    return x.unflatten(1, {sizes_.key_heads, sizes_.group}).sum(2);
  }

  Sizes sizes_;
  at::ScalarType dtype_;
  at::Tensor query_, key_, value_, probabilities_, kept_;
};

// out = left x right, or out += left x right, without the dispatcher's cost.
void Product(const at::Tensor& left, const at::Tensor& right, at::Tensor out,
             bool accumulate = false) {
  at::cpu::addmm_(out, left, right, accumulate ? 1 : 0, 1);
}

// One key head of one sample, with its query heads: the work of one thread, in fp32.
class HeadGroup {
 public:
  HeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t task)
      : inputs_(inputs),
        options_(options),
        sizes_(inputs, options.gain),
        sample_(task / sizes_.key_heads),
        key_head_(task % sizes_.key_heads),
        key_(Load(inputs.key, key_head_)),
        value_(Load(inputs.value, key_head_)),
        scores_(Empty({layout::kQueriesPerBlock * sizes_.sequence}, at::kFloat)) {}

  void Forward(const at::Tensor& output) const {
    const at::Tensor result = Empty(value_.sizes(), at::kFloat);
    for (int64_t head = key_head_ * sizes_.group; head < (key_head_ + 1) * sizes_.group; ++head) {
      const at::Tensor query = Load(inputs_.query, head);
      ForEachBlock([&](int64_t begin, int64_t end) {
        const at::Tensor scores = Scores(query, begin, end);
        ForEachScoreRow(head, begin, end, [](const cpu::ScoreRow& row, int64_t /*offset*/) {
          cpu::AttentionWeights(row);
        });
        Product(scores, Seen(value_, begin, end), result.slice(0, begin, end));
      });
      ConvertRows(result, Head(output, head));
    }
  }

  void Backward(const at::Tensor& output_gradient, const QueryKeyValue& gradients) const {
    const at::Tensor d_query = Empty(key_.sizes(), at::kFloat);
    const at::Tensor d_key = Zeros(key_.sizes(), at::kFloat);
    const at::Tensor d_value = Zeros(value_.sizes(), at::kFloat);
    const at::Tensor d_scores_storage = Empty(scores_.sizes(), at::kFloat);
    auto* const d_scores_data = d_scores_storage.data_ptr<float>();
    for (int64_t head = key_head_ * sizes_.group; head < (key_head_ + 1) * sizes_.group; ++head) {
      const at::Tensor query = Load(inputs_.query, head);
      const at::Tensor d_output = Load(output_gradient, head);
      ForEachBlock([&](int64_t begin, int64_t end) {
        const at::Tensor weights = Scores(query, begin, end);
        const at::Tensor d_block = d_output.slice(0, begin, end);
        const at::Tensor d_scores = d_scores_storage.as_strided(weights.sizes(), weights.strides());
        Product(d_block, Seen(value_, begin, end).t(), d_scores);
        ForEachScoreRow(head, begin, end, [&](const cpu::ScoreRow& row, int64_t offset) {
          cpu::AttentionWeightsBackward(row, d_scores_data + offset);
        });
        Product(d_scores, Seen(key_, begin, end), d_query.slice(0, begin, end));
        Product(d_scores.t(), query.slice(0, begin, end), Seen(d_key, begin, end), true);
        Product(weights.t(), d_block, Seen(d_value, begin, end), true);
      });
      ConvertRows(d_query, Head(gradients.query, head));
    }
    ConvertRows(d_key, Head(gradients.key, key_head_));
    ConvertRows(d_value, Head(gradients.value, key_head_));
  }

 private:
  at::Tensor Head(const at::Tensor& all, int64_t head) const {
    return all.select(0, sample_).select(1, head);
  }

  at::Tensor Load(const at::Tensor& all, int64_t head) const {
    at::Tensor rows = Empty({sizes_.sequence, all.size(3)}, at::kFloat);
    ConvertRows(Head(all, head), rows);
    return rows;
  }

  template <typename Body>
  void ForEachBlock(const Body& body) const {
    for (int64_t begin = 0; begin < sizes_.sequence; begin += layout::kQueriesPerBlock) {
      body(begin, std::min(begin + layout::kQueriesPerBlock, sizes_.sequence));
    }
  }

  int64_t FirstVisible(int64_t position) const {
    const at::Tensor& first = options_.first_visible;
    return first.defined() ? first.const_data_ptr<int64_t>()[sample_ * sizes_.sequence + position]
                           : 0;
  }

  // The rows of the keys that any of the queries [begin, end) sees.
  at::Tensor Seen(const at::Tensor& by_key, int64_t begin, int64_t end) const {
    return by_key.slice(0, FirstVisible(begin), end);
  }

  at::Tensor Scores(const at::Tensor& query, int64_t begin, int64_t end) const {
    const at::Tensor keys = Seen(key_, begin, end);
    at::Tensor scores = scores_.as_strided({end - begin, keys.size(0)}, {keys.size(0), 1});
    Product(query.slice(0, begin, end), keys.t(), scores);
    return scores;
  }

  template <typename Body>
  void ForEachScoreRow(int64_t head, int64_t begin, int64_t end, const Body& body) const {
    const Dropout dropout = ForHead(options_.dropout, head);
    auto* const scores = scores_.data_ptr<float>();
    const int64_t first_key = FirstVisible(begin);
    for (int64_t position = begin; position < end; ++position) {
      const int64_t first = FirstVisible(position);
      const int64_t offset = (position - begin) * (end - first_key) + first - first_key;
      body(cpu::ScoreRow{scores + offset, position + 1 - first, end - first, sizes_.scale,
                         dropout.Row(sample_ * sizes_.sequence + position), first,
                         first - first_key},
           offset);
    }
  }

  const QueryKeyValue& inputs_;
  const AttentionOptions& options_;
  Sizes sizes_;
  int64_t sample_;
  int64_t key_head_;
  at::Tensor key_, value_, scores_;
};

template <typename Body>
void ForEachHeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options,
                      const Body& body) {
  const Sizes sizes(inputs);
  ForEachRow(sizes.batch * sizes.key_heads, sizes.group * sizes.sequence * sizes.sequence,
             [&](int64_t task) { body(HeadGroup(inputs, options, task)); });
}

at::Tensor EmptyLike(const at::Tensor& tensor) { return Empty(tensor.sizes(), tensor.options()); }

}  // namespace

at::Tensor Attend(const QueryKeyValue& inputs, const AttentionOptions& options) {
  if (!UseTunedForm(inputs.query)) return PlainAttention(inputs, options).Output();
  const Sizes sizes(inputs);
  at::Tensor output = Empty({sizes.batch, sizes.sequence, sizes.heads, inputs.value.size(3)},
                            inputs.query.options());
  ForEachHeadGroup(inputs, options, [&](const HeadGroup& group) { group.Forward(output); });
  return output;
}

QueryKeyValue AttendBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                             const at::Tensor& output_gradient) {
  if (!UseTunedForm(inputs.query))
    return PlainAttention(inputs, options).Gradients(output_gradient);
  QueryKeyValue gradients{EmptyLike(inputs.query), EmptyLike(inputs.key), EmptyLike(inputs.value)};
  ForEachHeadGroup(inputs, options,
                   [&](const HeadGroup& group) { group.Backward(output_gradient, gradients); });
  return gradients;
}

}  // namespace ballast::kernels
