#include "worker/trainer/model/layers/moe_stats.h"

#include <ATen/ops/zeros.h>

#include <span>
#include <utility>

namespace ballast::model {

MoeStats::MoeStats(const layout::ModelShape& shape) : shape_(shape) {
  for (const int layer : shape.MoeLayers()) {
    layers_[layer].stats.sent.resize(shape.experts);
  }
}

void MoeStats::CountOnDevice(int layer, const at::Tensor& ends,
                             const std::vector<int>& expert_in_slot, int64_t pairs) {
  if (!unread_ends_.defined()) {
    unread_ends_ = at::zeros({shape_.layers, shape_.experts}, ends.options().dtype(at::kLong));
  }
  unread_ends_[layer].add_(ends);
  layers_.at(layer).unread_pairs += pairs;
  layers_.at(layer).expert_in_slot = expert_in_slot;
}

std::map<int, MoeLayerStats> MoeStats::Read() {
  const at::Tensor on_host = unread_ends_.defined() ? unread_ends_.cpu() : unread_ends_;
  std::map<int, MoeLayerStats> all;
  for (auto& [index, layer] : layers_) {
    MoeLayerStats& stats = all[index] = std::move(layer.stats);
    stats.seconds = layer.timer.Seconds();
    if (layer.unread_pairs == 0) continue;
    const std::span ends(on_host[index].const_data_ptr<int64_t>(), stats.sent.size());
    for (size_t slot = 0; slot < ends.size(); ++slot) {
      stats.sent[layer.expert_in_slot[slot]] += ends[slot] - (slot == 0 ? 0 : ends[slot - 1]);
    }
    stats.received += ends.back();
    stats.dropped += layer.unread_pairs - ends.back();
  }
  return all;
}

}  // namespace ballast::model
