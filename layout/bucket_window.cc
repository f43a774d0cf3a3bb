#include "layout/bucket_window.h"

#include <algorithm>
#include <map>

namespace ballast::layout {
namespace {

// The sizes of the buckets that are not kept whole.
struct BlockSizes {
  BlockSizes(const StateLayout& layout, Kept Bucket::* buffer) {
    std::map<int, int64_t> by_layer;
    for (const Bucket& bucket : layout.buckets) {
      if (bucket.*buffer == Kept::kWhole) continue;
      has_peers = has_peers || bucket.ranks > 1;
      const Segment& first = layout.segments[bucket.segments.front()];
      if (bucket.layer >= 0) {
        layer = std::max(layer, by_layer[bucket.layer] += bucket.nominal_elements);
      } else if (layout.tensors[first.tensors.front()].tensor.is_matrix) {
        table = std::max(table, bucket.nominal_elements);
      } else {
        final_norm += bucket.nominal_elements;
      }
    }
  }

  int64_t layer = 0;       // The largest layer.
  int64_t table = 0;       // The largest of the embeddings and the output layer.
  int64_t final_norm = 0;  // It lies between two neighbours that must fit together.
  bool has_peers = false;
};

}  // namespace

int64_t WeightWindow(std::span<const StateLayout* const> model, int64_t budget) {
  int64_t one = 0;
  int64_t second = 0;
  for (const StateLayout* layout : model) {
    const BlockSizes sizes(*layout, &Bucket::weights);
    one += std::max(sizes.layer, sizes.table);
    second += sizes.layer + sizes.final_norm;
  }
  return budget > 0 ? std::max(budget, one) : one + second;
}

int64_t GradientWindow(const StateLayout& layout, bool shares_embedding) {
  const BlockSizes sizes(layout, &Bucket::gradients);
  const bool stays_open = shares_embedding && layout.chunks.back().is_last;
  return (stays_open ? sizes.table + sizes.layer : std::max(sizes.layer, sizes.table)) +
         (sizes.has_peers ? sizes.layer + sizes.final_norm : 0);
}

int64_t TransientElements(const StateLayout& layout, Kept Bucket::* buffer) {
  int64_t elements = 0;
  for (const Bucket& bucket : layout.buckets) {
    if (bucket.*buffer != Kept::kWhole) elements += bucket.nominal_elements;
  }
  return elements;
}

}  // namespace ballast::layout
