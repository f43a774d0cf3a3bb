#include <algorithm>
#include <array>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "layout/range.h"
#include "layout/scratch.h"
#include "worker/trainer/kernels/args/array_of.h"
#include "worker/trainer/kernels/cpu/cached_matmul.h"
#include "worker/trainer/kernels/cpu/matmul.h"
#include "worker/trainer/kernels/cpu/ops.h"
#include "worker/trainer/kernels/cpu/parallel.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"
#include "worker/trainer/kernels/cpu/simd/softmax.h"

namespace ballast::kernels::cpu {
namespace {

using layout::kQueriesPerBlock;
using Inner = CachedMatmul::Inner;

float* Floats(Array array) { return static_cast<float*>(array.data); }

// As in FlashAttention, bf16 inputs are multiplied in bf16 where the CPU can, with fp32 sums.
bool MultipliesInPairs(const at::Tensor& query) {
  return query.scalar_type() == at::kBFloat16 && CurrentBf16Matmul() != Bf16Matmul::kWidened;
}

// Returns how many threads share each key head of each sample. It is above 1 only if there are more
// threads than such heads. They take the blocks of queries round-robin.
int64_t SplitsPerKeyHead(const AttentionSizes& sizes) {
  return std::clamp<int64_t>(at::get_num_threads() / (sizes.batch * sizes.key_heads), 1,
                             layout::CeilDiv(sizes.queries(), kQueriesPerBlock));
}

// One thread's work: a split of one key head of one sample, with the query heads that share it. It
// takes a block of queries at a time, and skips the keys that the whole block masks.
class HeadGroup {
 public:
  HeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t task,
            int64_t split, int64_t splits)
      : inputs_(inputs),
        options_(options),
        sizes_(inputs, options.scale_factor),
        value_size_(inputs.value.size(3)),
        sample_(task / sizes_.key_heads),
        key_head_(task % sizes_.key_heads),
        split_(split),
        splits_(splits),
        matmul_(MultipliesInPairs(inputs.query)),
        keys_transposed_(matmul_.TransposedRight(Head(inputs.key, key_head_))),
        scores_(matmul_.Scratch(kQueriesPerBlock, sizes_.sequence)),
        head_room_(matmul_.Scratch(kQueriesPerBlock, std::max(sizes_.head_dim, value_size_))),
        // Either way of pairing the scores fits in this.
        score_room_(matmul_.Scratch(matmul_.values_per_word() > 1 ? kQueriesPerBlock : 0,
                                    sizes_.sequence)) {}

  void Forward(const at::Tensor& output) {
    const Matrix values = matmul_.Right(Head(inputs_.value, key_head_));
    const Matrix results = matmul_.Scratch(kQueriesPerBlock, value_size_);
    ForEachBlock([&](const Block& block) {
      const Matrix weights = Scores(block);
      std::array<float, kQueriesPerBlock> factors{};
      ForEachScoreRow(
          block, [factor = factors.begin()](const simd::ScoreRow& row, int64_t /*offset*/) mutable {
            *factor++ = 1 / simd::AttentionWeights(row);
          });
      matmul_.Set(matmul_.PrepareScratch(weights, Inner::kColumns, score_room_),
                  matmul_.RowsOfRight(values, block.keys), results.Rows(0, weights.rows));
      const Matrix own = QueryRows(output, block);
      for (int64_t row = 0; row < own.rows; ++row) {
        simd::WeightedSum(std::array{results.At(row, 0)}, &factors[row], own.At(row, 0),
                          own.columns);
      }
    });
  }

  void Backward(const at::Tensor& output_gradient, const AttentionGradients& gradients) {
    const Matrix keys = matmul_.Right(Head(inputs_.key, key_head_));
    const Matrix values_transposed = matmul_.TransposedRight(Head(inputs_.value, key_head_));
    const Matrix d_keys = matmul_.Scratch(sizes_.sequence, sizes_.head_dim);
    const Matrix d_values = matmul_.Scratch(sizes_.sequence, value_size_);
    for (const Matrix& sums : {d_keys, d_values}) {
      std::fill_n(Floats(sums.start), sums.rows * sums.row_stride, 0.0F);
    }
    const Matrix d_queries = matmul_.Scratch(kQueriesPerBlock, sizes_.head_dim);
    const Matrix all_d_scores = matmul_.Scratch(kQueriesPerBlock, sizes_.sequence);
    std::vector<float> cap_slopes(options_.score_cap > 0 ? sizes_.sequence : 0);
    float* const d_sinks = gradients.sinks.defined() ? gradients.sinks.data_ptr<float>() : nullptr;
    ForEachBlock([&](const Block& block) {
      const Matrix weights = Scores(block);
      const Matrix d_output = QueryRows(output_gradient, block);
      const Matrix d_query = d_queries.Rows(0, weights.rows);
      const Matrix d_scores = all_d_scores.Rows(0, weights.rows).Columns(0, weights.columns);
      matmul_.Set(matmul_.Prepare(d_output, Inner::kColumns, head_room_),
                  block.KeyColumns(values_transposed), d_scores);
      int64_t token = sample_ * sizes_.queries() + block.queries.begin - sizes_.first_query;
      ForEachScoreRow(block, [&](simd::ScoreRow row, int64_t offset) {
        row.cap_slopes = cap_slopes.data();
        const float d_sink = simd::AttentionWeightsBackward(row, Floats(d_scores.start) + offset);
        if (d_sinks != nullptr) d_sinks[token++ * sizes_.heads + block.head] = d_sink;
      });
      matmul_.Set(matmul_.PrepareScratch(d_scores, Inner::kColumns, score_room_),
                  matmul_.RowsOfRight(keys, block.keys), d_query);
      CopyMatrix(d_query, QueryRows(gradients.query, block));
      const auto add_over_queries = [&](const Matrix& by_key, const Matrix& heads,
                                        const Matrix& sums) {
        matmul_.Add(matmul_.PrepareScratch(by_key, Inner::kRows, score_room_).Transposed(),
                    matmul_.Prepare(heads, Inner::kRows, head_room_),
                    sums.Rows(block.keys.begin, block.keys.size()));
      };
      add_over_queries(d_scores, QueryRows(inputs_.query, block), d_keys);
      add_over_queries(weights, d_output, d_values);
    });
    CopyMatrix(d_keys, Head(gradients.key, key_head_));
    CopyMatrix(d_values, Head(gradients.value, key_head_));
  }

 private:
  struct Block {
    int64_t head;
    layout::Range queries;
    layout::Range keys;

    Matrix KeyColumns(const Matrix& by_key) const {
      return by_key.Columns(keys.begin, keys.size());
    }
  };

  Matrix Head(const at::Tensor& all, int64_t head) const {
    const int64_t stride = all.size(2) * all.size(3);
    return {ArrayOf(all) + (sample_ * all.size(1) * stride + head * all.size(3)), all.size(1),
            all.size(3), stride};
  }

  Matrix QueryRows(const at::Tensor& all, const Block& block) const {
    return Head(all, block.head)
        .Rows(block.queries.begin - sizes_.first_query, block.queries.size());
  }

  int64_t DocumentStart(int64_t position) const {
    const at::Tensor& first = options_.documents.first_key;
    return first.defined() ? first.const_data_ptr<int64_t>()[sample_ * sizes_.sequence + position]
                           : 0;
  }

  int64_t FirstKey(int64_t position) const {
    return std::max(DocumentStart(position), options_.WindowStart(position));
  }

  template <typename Body>
  void ForEachBlock(const Body& body) const {
    for (int64_t begin = sizes_.first_query + split_ * kQueriesPerBlock; begin < sizes_.sequence;
         begin += splits_ * kQueriesPerBlock) {
      const int64_t end = std::min(begin + kQueriesPerBlock, sizes_.sequence);
      const int64_t first_key = FirstKey(begin) - FirstKey(begin) % matmul_.values_per_word();
      for (int64_t i = 0; i < sizes_.group; ++i) {
        body(Block{key_head_ * sizes_.group + i, {begin, end}, {first_key, end}});
      }
    }
  }

  // Returns Q K^T for the block.
  Matrix Scores(const Block& block) const {
    const Matrix scores = scores_.Rows(0, block.queries.size()).Columns(0, block.keys.size());
    matmul_.Set(matmul_.Prepare(QueryRows(inputs_.query, block), Inner::kColumns, head_room_),
                block.KeyColumns(keys_transposed_), scores);
    return scores;
  }

  template <typename Body>
  void ForEachScoreRow(const Block& block, Body body) const {
    const Dropout dropout = options_.dropout.ForHead(block.head);
    const float sink = options_.sinks.defined() ? options_.sinks.const_data_ptr<float>()[block.head]
                                                : simd::ScoreRow().sink;
    for (int64_t position = block.queries.begin; position < block.queries.end; ++position) {
      const int64_t first = FirstKey(position);
      const int64_t masked = first - block.keys.begin;
      const int64_t offset = (position - block.queries.begin) * scores_.row_stride + masked;
      body(
          simd::ScoreRow{
              Floats(scores_.start) + offset, position + 1 - first, block.keys.end - first,
              sizes_.scale, dropout.Row(sample_ * sizes_.sequence + position),
              first - (options_.documents.restarts_dropout ? DocumentStart(position) : 0), masked,
              static_cast<float>(options_.score_cap), nullptr, sink},
          offset);
    }
  }

  const QueryKeyValue& inputs_;
  const AttentionOptions& options_;
  AttentionSizes sizes_;
  int64_t value_size_;
  int64_t sample_;
  int64_t key_head_;
  int64_t split_;
  int64_t splits_;
  CachedMatmul matmul_;
  Matrix keys_transposed_, scores_;
  Matrix head_room_, score_room_;  // Each holds one prepared operand at a time.
};

template <typename Body>
void ForEachHeadGroup(const QueryKeyValue& inputs, const AttentionOptions& options, int64_t splits,
                      const Body& body) {
  const AttentionSizes sizes(inputs);
  ForEachTask(sizes.batch * sizes.key_heads * splits, at::get_num_threads(), [&](int64_t task) {
    HeadGroup group(inputs, options, task / splits, task % splits, splits);
    body(group, task % splits);
  });
}

// A gradient of which each split computes one term. They are summed in a fixed order.
class PartialGradients {
 public:
  PartialGradients(const at::Tensor& like, int64_t splits)
      : sum_(at::empty(like.sizes(), like.options())) {
    for (int64_t i = 0; i < splits; ++i)
      terms_.push_back(splits == 1 ? sum_ : at::empty(like.sizes(), at::kFloat));
  }

  const at::Tensor& operator[](int64_t split) const { return terms_[split]; }
  const at::Tensor& Sum() const {
    if (terms_.size() > 1) SumInOrder(terms_, sum_);
    return sum_;
  }

 private:
  at::Tensor sum_;
  std::vector<at::Tensor> terms_;
};

}  // namespace

Attended Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  at::Tensor output = EmptyAttentionOutput(inputs);
  ForEachHeadGroup(inputs, options, SplitsPerKeyHead(AttentionSizes(inputs)),
                   [&](HeadGroup& group, int64_t /*split*/) { group.Forward(output); });
  return {output};
}

AttentionGradients AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                     const Attended& /*forward*/,
                                     const at::Tensor& output_gradient) {
  const int64_t splits = SplitsPerKeyHead(AttentionSizes(inputs));
  const at::Tensor query = at::empty(inputs.query.sizes(), inputs.query.options());
  const at::Tensor sinks = EmptySinkGradients(inputs, options);
  const PartialGradients key(inputs.key, splits);
  const PartialGradients value(inputs.value, splits);
  ForEachHeadGroup(inputs, options, splits, [&](HeadGroup& group, int64_t split) {
    group.Backward(output_gradient, {query, key[split], value[split], sinks});
  });
  return {query, key.Sum(), value.Sum(), sinks};
}

}  // namespace ballast::kernels::cpu
