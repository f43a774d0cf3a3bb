#include "worker/trainer/model/attention/kv_cache.h"

#include <string>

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

at::Tensor AttendToCache(const kernels::QueryKeyValue& inputs, double scale_factor,
                         const std::string& layer, const KvCache& cache) {
  const kernels::AttentionSizes sizes(inputs, scale_factor);
  const auto stored = [&cache](const at::Tensor& all) {
    return all[0].narrow(1, 0, cache.length + 1);
  };
  const KvCache::Layer& own = cache.layers.at(layer);
  // [key_value_heads, group, tokens so far]
  const at::Tensor scores =
      inputs.query.view({sizes.key_heads, sizes.group, -1}).bmm(stored(own.keys).mT());
  return (scores * sizes.scale).softmax(2).bmm(stored(own.values)).view({1, -1});
}

}  // namespace ballast::model
