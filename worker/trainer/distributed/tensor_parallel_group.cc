#include "worker/trainer/distributed/tensor_parallel_group.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

#include "layout/scratch.h"

namespace ballast::distributed {

at::Tensor TensorParallelGroup::AllGatherSequence(const at::Tensor& local) const {
  return sequence_shards_ == 1 ? local : AllGather(local).flatten(0, 1);
}

at::Tensor TensorParallelGroup::ReduceScatterOrAllReduce(at::Tensor partial) const {
  if (size() == 1) return partial;
  const int64_t elements = partial.numel();
  const int64_t padding = layout::RoundUp(elements, size()) - elements;
  const at::Tensor flat =
      padding == 0 ? partial.view(-1) : at::constant_pad_nd(partial.view(-1), {0, padding});
  const int64_t received = std::min(flat.numel() / size() * (size() - 1),
                                    layout::kCommChunkBytes / partial.element_size());
  group_->ReduceScatter({flat}, at::empty({received}, partial.options()));
  // The shard is cloned so that the other ranks' rows can be freed.
  if (sequence_shards_ > 1) return partial.chunk(sequence_shards_)[index()].clone();
  group_->AllGather({flat});
  return padding == 0 ? partial : flat.narrow(0, 0, elements).view_as(partial).clone();
}

at::Tensor TensorParallelGroup::AllGather(const at::Tensor& local) const {
  if (size() == 1) return local.unsqueeze(0);
  std::vector<int64_t> sizes = local.sizes().vec();
  sizes.insert(sizes.begin(), size());
  at::Tensor all = at::empty(sizes, local.options());
  all[index()].copy_(local);
  group_->AllGather({all});
  return all;
}

}  // namespace ballast::distributed
