#include "formats/checkpoint/index.h"

#include <algorithm>

namespace ballast::checkpoint {

v1::CheckpointIndex IndexOfRank(int rank, std::span<const SliceSource> sources) {
  std::map<std::string, v1::CheckpointIndex::Span> spans;
  for (const auto& [slice, bytes] : sources) {
    if (slice.kind != kMasters) continue;
    const auto [entry, is_new] = spans.try_emplace(slice.name);
    v1::CheckpointIndex::Span& span = entry->second;
    const int64_t last = slice.count - 1;
    const int64_t offset =
        slice.width > 0 ? last / slice.width * slice.stride + last % slice.width : last;
    span.set_rank(rank);
    span.set_first(is_new ? slice.first : std::min(span.first(), slice.first));
    span.set_end(std::max(span.end(), slice.first + offset + 1));
    // The rank's other slices of this tensor are parts of rows within the same columns.
    if (slice.width <= span.end_column() - span.first_column()) continue;
    span.set_stride(slice.stride);
    span.set_first_column(slice.first % slice.stride);
    span.set_end_column(span.first_column() + slice.width);
  }
  v1::CheckpointIndex index;
  for (auto& [name, span] : spans) {
    v1::CheckpointIndex::Tensor& tensor = *index.add_tensors();
    tensor.set_name(name);
    *tensor.add_spans() = std::move(span);
  }
  return index;
}

TensorIndex::TensorIndex(const v1::CheckpointIndex& index) {
  for (const v1::CheckpointIndex::Tensor& tensor : index.tensors()) {
    std::ranges::copy(tensor.spans(), std::back_inserter(spans_[tensor.name()]));
  }
}

std::vector<int> TensorIndex::RanksWith(const std::string& name, int64_t element) const {
  std::vector<int> ranks;
  const auto found = spans_.find(name);
  if (found == spans_.end()) return ranks;
  for (const v1::CheckpointIndex::Span& span : found->second) {
    const int64_t column = span.stride() > 0 ? element % span.stride() : -1;
    if (element >= span.first() && element < span.end() &&
        (column < 0 || (column >= span.first_column() && column < span.end_column()))) {
      ranks.push_back(span.rank());
    }
  }
  return ranks;
}

}  // namespace ballast::checkpoint
