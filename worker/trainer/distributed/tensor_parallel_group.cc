#include "worker/trainer/distributed/tensor_parallel_group.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "layout/scratch.h"

namespace ballast::distributed {

at::Tensor TensorParallelGroup::AllGatherSequence(const at::Tensor& own) const {
  return row_shares_ == 1 ? own : AllGather(own).flatten(0, 1);
}

at::Tensor TensorParallelGroup::ReduceScatterOrAllReduce(at::Tensor term) const {
  if (size() == 1) return term;
  const int64_t elements = term.numel();
  const int64_t padding = layout::RoundUp(elements, size()) - elements;
  const at::Tensor flat =
      padding == 0 ? term.view(-1) : at::constant_pad_nd(term.view(-1), {0, padding});
  const int64_t received =
      std::min(flat.numel() / size() * (size() - 1), layout::kCommChunkBytes / term.element_size());
  group_->ReduceScatter(flat, at::empty({received}, term.options()));
  // A copy, so that the other members' rows can be freed.
  if (row_shares_ > 1) return term.chunk(row_shares_)[index()].clone();
  group_->AllGather(flat);
  return padding == 0 ? term : flat.narrow(0, 0, elements).view_as(term).clone();
}

at::Tensor TensorParallelGroup::AllGather(const at::Tensor& own) const {
  if (size() == 1) return own.unsqueeze(0);
  std::vector<int64_t> sizes = own.sizes().vec();
  sizes.insert(sizes.begin(), size());
  at::Tensor all = at::empty(sizes, own.options());
  all[index()].copy_(own);
  group_->AllGather(all);
  return all;
}

}  // namespace ballast::distributed
