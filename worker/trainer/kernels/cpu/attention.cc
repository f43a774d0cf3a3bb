#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <vector>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/kernels/attention_forms.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/matmul.h"
#include "worker/trainer/kernels/cpu/simd/softmax.h"
#include "worker/trainer/kernels/sums.h"

namespace ballast::kernels::attention {
namespace {

using cpu::Matrix;
using layout::kQueriesPerBlock;

float* Floats(cpu::Array array) { return static_cast<float*>(array.data); }

void Copy(const Matrix& from, const Matrix& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    cpu::Convert(from.At(row, 0), to.At(row, 0), from.columns, /*accumulate=*/false);
  }
}

void Matmul(const Matrix& left, const Matrix& right, const Matrix& out) {
  cpu::MatmulInCache({left, right, out, /*accumulate=*/false});
}

void AddProduct(const Matrix& left, const Matrix& right, const Matrix& out) {
  cpu::MatmulInCache({left, right, out, /*accumulate=*/true});
}

// With more threads than key heads in all samples, so many threads share each, and take its blocks
// of queries in turn.
int64_t SharesOf(const Sizes& sizes) {
  return std::clamp<int64_t>(at::get_num_threads() / (sizes.batch * sizes.key_heads), 1,
                             layout::CeilDiv(sizes.sequence, kQueriesPerBlock));
}

// A share of one key head of one sample, with its query heads: the work of one thread, in fp32. It
// takes a block of queries at a time, and only the keys that any of them sees.
class HeadGroup {
 public:
  HeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t task,
            int64_t share, int64_t shares)
      : inputs_(inputs),
        options_(options),
        sizes_(inputs, options.gain),
        value_size_(inputs.value.size(3)),
        sample_(task / sizes_.key_heads),
        key_head_(task % sizes_.key_heads),
        share_(share),
        shares_(shares),
        keys_transposed_(LoadTransposed(Head(inputs.key, key_head_))),
        queries_(Scratch(kQueriesPerBlock, sizes_.head_dim)),
        scores_(Scratch(kQueriesPerBlock, sizes_.sequence)) {}

  void Forward(const at::Tensor& output) {
    const Matrix values = Load(Head(inputs_.value, key_head_));
    const Matrix results = Scratch(kQueriesPerBlock, value_size_);
    ForEachBlock([&](const Block& block) {
      const Matrix weights = Scores(block);
      std::array<float, kQueriesPerBlock> factors{};
      ForEachScoreRow(
          block, [factor = factors.begin()](const cpu::ScoreRow& row, int64_t /*offset*/) mutable {
            *factor++ = 1 / cpu::AttentionWeights(row);
          });
      Matmul(weights, block.Seen(values), results.Rows(0, weights.rows));
      const Matrix own = Own(output, block);
      for (int64_t row = 0; row < own.rows; ++row) {
        cpu::WeightedSum(std::array{results.At(row, 0)}, &factors[row], own.At(row, 0),
                         own.columns);
      }
    });
  }

  void Backward(const at::Tensor& output_gradient, const QueryKeyValue& gradients) {
    const Matrix keys = Load(Head(inputs_.key, key_head_));
    const Matrix values_transposed = LoadTransposed(Head(inputs_.value, key_head_));
    const Matrix d_keys = Scratch(sizes_.sequence, sizes_.head_dim);
    const Matrix d_values = Scratch(sizes_.sequence, value_size_);
    for (const Matrix& sums : {d_keys, d_values}) {
      std::fill_n(Floats(sums.start), sums.rows * sums.row_stride, 0.0F);
    }
    const Matrix d_outputs = Scratch(kQueriesPerBlock, value_size_);
    const Matrix d_queries = Scratch(kQueriesPerBlock, sizes_.head_dim);
    const Matrix all_d_scores = Scratch(kQueriesPerBlock, sizes_.sequence);
    ForEachBlock([&](const Block& block) {
      const Matrix weights = Scores(block);
      const Matrix d_output = d_outputs.Rows(0, weights.rows);
      const Matrix d_query = d_queries.Rows(0, weights.rows);
      const Matrix d_scores = all_d_scores.Rows(0, weights.rows).Columns(0, weights.columns);
      Copy(Own(output_gradient, block), d_output);
      Matmul(d_output, block.Seen(values_transposed.Transposed()).Transposed(), d_scores);
      ForEachScoreRow(block, [&](const cpu::ScoreRow& row, int64_t offset) {
        cpu::AttentionWeightsBackward(row, Floats(d_scores.start) + offset);
      });
      Matmul(d_scores, block.Seen(keys), d_query);
      AddProduct(d_scores.Transposed(), queries_.Rows(0, weights.rows), block.Seen(d_keys));
      AddProduct(weights.Transposed(), d_output, block.Seen(d_values));
      Copy(d_query, Own(gradients.query, block));
    });
    Copy(d_keys, Head(gradients.key, key_head_));
    Copy(d_values, Head(gradients.value, key_head_));
  }

 private:
  struct Block {
    int64_t head;
    layout::Range queries;
    layout::Range keys;

    Matrix Seen(const Matrix& by_key) const { return by_key.Rows(keys.begin, keys.size()); }
  };

  Matrix Head(const at::Tensor& all, int64_t head) const {
    const int64_t stride = all.size(2) * all.size(3);
    return {ArrayOf(all) + (sample_ * sizes_.sequence * stride + head * all.size(3)),
            sizes_.sequence, all.size(3), stride};
  }

  Matrix Own(const at::Tensor& all, const Block& block) const {
    return Head(all, block.head).Rows(block.queries.begin, block.queries.size());
  }

  // Rows lie an odd number of cache lines apart, so that a column spreads over the whole cache.
  // That also leaves the room that a product may read past the last column.
  Matrix Scratch(int64_t rows, int64_t columns) {
    const int64_t stride = (layout::CeilDiv(columns, cpu::kWidestVector) | 1) * cpu::kWidestVector;
    scratch_.push_back(at::empty({rows * stride + cpu::kWidestVector}, at::kFloat));
    return {ArrayOf(scratch_.back()), rows, columns, stride};
  }

  Matrix Load(const Matrix& from) {
    const Matrix to = Scratch(from.rows, from.columns);
    Copy(from, to);
    return to;
  }

  Matrix LoadTransposed(const Matrix& from) {
    const Matrix to = Scratch(from.columns, from.rows);
    const Matrix few = Scratch(cpu::kWidestVector, from.columns);
    for (int64_t first = 0; first < from.rows; first += few.rows) {
      const Matrix rows = from.Rows(first, few.rows);
      Copy(rows, few);
      for (int64_t column = 0; column < rows.columns; ++column) {
        const float* const source = Floats(few.At(0, column));
        float* const target = Floats(to.At(column, first));
        for (int64_t i = 0; i < rows.rows; ++i) target[i] = source[i * few.row_stride];
      }
    }
    return to;
  }

  int64_t FirstVisible(int64_t position) const {
    const at::Tensor& first = options_.first_key;
    return first.defined() ? first.const_data_ptr<int64_t>()[sample_ * sizes_.sequence + position]
                           : 0;
  }

  template <typename Body>
  void ForEachBlock(const Body& body) const {
    for (int64_t begin = share_ * kQueriesPerBlock; begin < sizes_.sequence;
         begin += shares_ * kQueriesPerBlock) {
      const int64_t end = std::min(begin + kQueriesPerBlock, sizes_.sequence);
      for (int64_t i = 0; i < sizes_.group; ++i) {
        body(Block{key_head_ * sizes_.group + i, {begin, end}, {FirstVisible(begin), end}});
      }
    }
  }

  // It leaves the block's queries in `queries_`.
  Matrix Scores(const Block& block) const {
    const Matrix queries = queries_.Rows(0, block.queries.size());
    const Matrix scores = scores_.Rows(0, queries.rows).Columns(0, block.keys.size());
    Copy(Own(inputs_.query, block), queries);
    Matmul(queries, block.Seen(keys_transposed_.Transposed()).Transposed(), scores);
    return scores;
  }

  template <typename Body>
  void ForEachScoreRow(const Block& block, Body body) const {
    const Dropout dropout = ForHead(options_.dropout, block.head);
    for (int64_t position = block.queries.begin; position < block.queries.end; ++position) {
      const int64_t first = FirstVisible(position);
      const int64_t hidden = first - block.keys.begin;
      const int64_t offset = (position - block.queries.begin) * scores_.row_stride + hidden;
      body(cpu::ScoreRow{Floats(scores_.start) + offset, position + 1 - first,
                         block.keys.end - first, sizes_.scale,
                         dropout.Row(sample_ * sizes_.sequence + position), first, hidden},
           offset);
    }
  }

  const QueryKeyValue& inputs_;
  const AttentionOptions& options_;
  Sizes sizes_;
  int64_t value_size_;
  int64_t sample_;
  int64_t key_head_;
  int64_t share_;
  int64_t shares_;
  std::vector<at::Tensor> scratch_;
  Matrix keys_transposed_, queries_, scores_;
};

template <typename Body>
void ForEachHeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t shares,
                      const Body& body) {
  const Sizes sizes(inputs);
  ForEachTask(sizes.batch * sizes.key_heads * shares, at::get_num_threads(), [&](int64_t task) {
    HeadGroup group(inputs, options, task / shares, task % shares, shares);
    body(group, task % shares);
  });
}

// Each share's term of a gradient.
class Terms {
 public:
  Terms(const at::Tensor& like, int64_t shares) : sum_(at::empty(like.sizes(), like.options())) {
    for (int64_t i = 0; i < shares; ++i)
      terms_.push_back(shares == 1 ? sum_ : at::empty(like.sizes(), at::kFloat));
  }

  const at::Tensor& operator[](int64_t share) const { return terms_[share]; }
  const at::Tensor& Sum() const {
    if (terms_.size() > 1) SumInOrder(terms_, sum_);
    return sum_;
  }

 private:
  at::Tensor sum_;
  std::vector<at::Tensor> terms_;
};

}  // namespace

at::Tensor TunedOutput(const QueryKeyValue& inputs, const AttentionOptions& options) {
  at::Tensor output = EmptyOutput(inputs);
  ForEachHeadGroup(inputs, options, SharesOf(Sizes(inputs)),
                   [&](HeadGroup& group, int64_t /*share*/) { group.Forward(output); });
  return output;
}

QueryKeyValue TunedGradients(const QueryKeyValue& inputs, const AttentionOptions& options,
                             const at::Tensor& output_gradient) {
  const int64_t shares = SharesOf(Sizes(inputs));
  const at::Tensor query = at::empty(inputs.query.sizes(), inputs.query.options());
  const Terms key(inputs.key, shares);
  const Terms value(inputs.value, shares);
  ForEachHeadGroup(inputs, options, shares, [&](HeadGroup& group, int64_t share) {
    group.Backward(output_gradient, {query, key[share], value[share]});
  });
  return {query, key.Sum(), value.Sum()};
}

}  // namespace ballast::kernels::attention
