#include "features/layouts/links.h"

#include <algorithm>
#include <cmath>

namespace ballast::features::layouts {

Links::Links(const v1::RateSettings& rates, int size, int stride)
    : size_(size),
      local_(std::clamp(rates.ranks_per_node() / stride, 1, size)),
      intra_(rates.intra_node_bandwidth() * 1e9),
      inter_(rates.inter_node_bandwidth() * 1e9),
      latency_(rates.link_latency() * 1e-6) {}

// A node's members each fetch a share of what other nodes hold, and pass it on within the node.
double Links::AllGather(double bytes) const {
  return bytes * (1 - 1 / local_) / intra_ + bytes * (1 / local_ - 1 / size_) / inter_ +
         latency_ * std::log2(size_);
}

double Links::AllToAll(double bytes) const {
  return std::max(bytes * (local_ - 1) / intra_, bytes * (size_ - local_) / inter_) +
         latency_ * (size_ - 1);
}

double Links::Send(double bytes) const {
  return size_ == 1 ? 0 : bytes / (local_ < size_ ? inter_ : intra_) + latency_;
}

}  // namespace ballast::features::layouts
