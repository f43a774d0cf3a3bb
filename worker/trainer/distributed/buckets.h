#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "layout/state_layout.h"

namespace ballast::distributed {

// Returns the views of a flat buffer that one bucket's collectives work on.
inline std::vector<at::Tensor> SegmentsOfBucket(const layout::StateLayout& layout, int bucket,
                                                const at::Tensor& flat) {
  std::vector<at::Tensor> segments;
  for (const int index : layout.buckets[bucket].segments) {
    const layout::Range range = layout.segments[index].range;
    segments.push_back(flat.slice(0, range.begin, range.end));
  }
  return segments;
}

}  // namespace ballast::distributed
