#include "worker/trainer/parallel/tensor_group.h"

#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

#include "layout/scratch.h"
#include "worker/trainer/kernels/forms.h"

namespace ballast::parallel {

at::Tensor TensorGroup::AllRows(const at::Tensor& own) const {
  return row_shares_ == 1 ? own : Stack(own).flatten(0, 1);
}

at::Tensor TensorGroup::Sum(at::Tensor term) const {
  if (size() == 1) return term;
  const int64_t elements = term.numel();
  const int64_t padding = layout::RoundUp(elements, size()) - elements;
  const at::Tensor flat =
      padding == 0 ? term.view(-1) : at::constant_pad_nd(term.view(-1), {0, padding});
  const int64_t received =
      std::min(flat.numel() / size() * (size() - 1), layout::kExchangeBytes / term.element_size());
  group_->ReduceScatter(flat, kernels::Empty({received}, term.options()));
  // A copy, so that the other members' rows can be freed.
  if (row_shares_ > 1) return term.chunk(row_shares_)[index()].clone();
  group_->AllGather(flat);
  return padding == 0 ? term : flat.narrow(0, 0, elements).view_as(term).clone();
}

at::Tensor TensorGroup::Stack(const at::Tensor& own) const {
  if (size() == 1) return own.unsqueeze(0);
  std::vector<int64_t> sizes = own.sizes().vec();
  sizes.insert(sizes.begin(), size());
  at::Tensor all = kernels::Empty(sizes, own.options());
  all[index()].copy_(own);
  group_->AllGather(all);
  return all;
}

}  // namespace ballast::parallel
