#include "worker/trainer/model/attention/split_attention.h"

#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/attention.h"

namespace ballast::model {

at::Tensor SplitAttention::Part::View(const at::Tensor& share, layout::Range rows) const {
  return share.narrow(0, rows.begin, rows.size()).unflatten(0, {samples, -1});
}

kernels::QueryKeyValue SplitAttention::Part::View(const kernels::QueryKeyValue& shares) const {
  return {View(shares.query, queries), View(shares.key, keys), View(shares.value, keys)};
}

SplitAttention::SplitAttention(const kernels::QueryKeyValue& inputs,
                               const kernels::AttentionOptions& options,
                               const ForwardContext& context, at::Tensor& output)
    : group_(context.context_group),
      split_(group_.size(), inputs.query.size(2), inputs.key.size(2)),
      rows_(inputs.query.size(1)),
      queries_(split_.Queries(context.samples, context.sequence)),
      keys_(split_.Keys(context.samples, context.sequence)),
      parts_(PartsOf(options, context.samples)),
      saved_{group_.ToShares(inputs.query[0], queries_), inputs.key[0], inputs.value[0]} {
  if (!split_.repeats_keys()) {
    saved_.key = group_.ToShares(saved_.key, keys_);
    saved_.value = group_.ToShares(saved_.value, keys_);
  }
  kernels::QueryKeyValue shares = Shares();
  std::vector<at::Tensor> outputs;
  for (Part& part : parts_) {
    part.forward = kernels::Attention(part.View(shares), part.options);
    outputs.push_back(part.forward.output);
    // Only a GPU's backward pass reads the output.
    if (part.forward.saved.empty()) part.forward.output.reset();
  }
  shares = {};
  output =
      ToShards(std::move(outputs),
               saved_.value.new_empty({0, saved_.query.size(1), saved_.value.size(2)}), queries_);
}

kernels::AttentionGradients SplitAttention::Backward(const at::Tensor& output_gradient) const {
  std::vector<at::Tensor> queries;
  std::vector<at::Tensor> keys;
  std::vector<at::Tensor> values;
  const at::Tensor sinks =
      at::zeros({1, 1, output_gradient.size(2)}, output_gradient.options().dtype(at::kFloat));
  {
    const at::Tensor gradient = group_.ToShares(output_gradient[0], queries_);
    const kernels::QueryKeyValue shares = Shares();
    const layout::Range heads = split_.Heads(group_.index());
    for (const Part& part : parts_) {
      const kernels::AttentionGradients own = kernels::AttentionBackward(
          part.View(shares), part.options, part.forward, part.View(gradient, part.queries));
      queries.push_back(own.query);
      keys.push_back(own.key);
      values.push_back(own.value);
      if (own.sinks.defined())
        sinks.narrow(2, heads.begin, heads.size()).add_(own.sinks.sum({0, 1}));
    }
  }
  const int64_t key_heads = split_.KeyHeads(group_.index()).size();
  const auto like = [key_heads](const at::Tensor& heads) {
    return heads.new_empty({0, key_heads, heads.size(2)});
  };
  // The elements of a braced list are evaluated in order, so all ranks make one order of calls.
  return {ToShards(std::move(queries), saved_.query, queries_),
          ToShards(std::move(keys), like(saved_.key), keys_),
          ToShards(std::move(values), like(saved_.value), keys_), sinks};
}

std::vector<SplitAttention::Part> SplitAttention::PartsOf(kernels::AttentionOptions options,
                                                          int64_t samples) const {
  const layout::AttentionShare& queries = queries_[group_.index()];
  options.dropout.first_head += queries.heads.begin;
  if (options.sinks.defined())
    options.sinks = options.sinks.narrow(0, queries.heads.begin, queries.heads.size());
  if (split_.query_ranks() == 1)
    return {{samples, {0, queries.rows()}, {0, queries.rows()}, options}};

  std::vector<Part> parts;
  Part last;
  for (const layout::Range keys : keys_[group_.index()].tokens) {
    last = {1,
            {last.queries.end, last.queries.end + queries.tokens[parts.size()].size()},
            {last.keys.end, last.keys.end + keys.size()},
            options};
    last.options.dropout.first_row += keys.begin;
    last.options.documents = options.documents.OfPrefix(keys);
    parts.push_back(last);
  }
  return parts;
}

kernels::QueryKeyValue SplitAttention::Shares() const {
  if (!split_.repeats_keys()) return saved_;
  return {saved_.query, group_.ToShares(saved_.key, keys_), group_.ToShares(saved_.value, keys_)};
}

at::Tensor SplitAttention::ToShards(std::vector<at::Tensor> results, const at::Tensor& like,
                                    const std::vector<layout::AttentionShare>& shares) const {
  for (at::Tensor& result : results) result = result.flatten(0, 1);
  // A sequence may be too short to give every rank a query.
  const at::Tensor share = results.empty()       ? like
                           : results.size() == 1 ? results[0].contiguous()
                                                 : at::cat(results);
  results.clear();
  return group_.ToShards(share, shares, rows_).unsqueeze(0);
}

}  // namespace ballast::model
