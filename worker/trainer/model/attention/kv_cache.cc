#include "worker/trainer/model/attention/kv_cache.h"

#include <string>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace ballast::model {

void AppendToCache(const kernels::QueryKeyValue& inputs, const std::string& layer, KvCache& cache) {
  const auto append = [&cache](const at::Tensor& heads, at::Tensor& stored) {
    if (!stored.defined())
      stored = heads.new_empty({1, heads.size(2), cache.capacity, heads.size(3)});
    stored.narrow(2, cache.length, heads.size(1)).copy_(heads.transpose(1, 2));
  };
  append(inputs.key, cache.layers[layer].keys);
  append(inputs.value, cache.layers[layer].values);
}

at::Tensor AttendToCache(const kernels::QueryKeyValue& inputs,
                         const kernels::AttentionOptions& options, const std::string& layer,
                         const KvCache& cache) {
  const kernels::AttentionSizes sizes(inputs, options.scale_factor);
  const auto stored = [&](const at::Tensor& all) {
    return all[0].slice(1, options.WindowStart(cache.length), cache.length + 1);
  };
  const KvCache::Layer& own = cache.layers.at(layer);
  // [key_value_heads, group, the keys in sight]
  at::Tensor scores =
      inputs.query.view({sizes.key_heads, sizes.group, -1}).bmm(stored(own.keys).mT()) *
      sizes.scale;
  if (options.score_cap > 0) scores = (scores / options.score_cap).tanh() * options.score_cap;
  const int64_t keys = scores.size(2);
  if (options.sinks.defined())
    scores = at::cat({scores, options.sinks.view({-1, sizes.group, 1}).type_as(scores)}, 2);
  return scores.softmax(2).narrow(2, 0, keys).bmm(stored(own.values)).view({1, 1, sizes.heads, -1});
}

}  // namespace ballast::model
