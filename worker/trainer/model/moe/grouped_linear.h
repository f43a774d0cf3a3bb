#pragma once

#include <string>

#include "worker/trainer/kernels/args/row_groups.h"
#include "worker/trainer/params/expert_slots.h"

namespace ballast::model {

// One linear layer of each local expert, like Megatron's TEGroupedLinear. Group s of the rows goes
// to slot s. Each matmul is one grouped GEMM, LoRA's included. Biases, which that lacks, are added
// in a loop over the slots.
class GroupedLinear {
 public:
  GroupedLinear(const params::ExpertSlots& slots, const std::string& name);

  // [rows, in] -> [rows, out]
  at::Tensor Forward(const at::Tensor& inputs, const kernels::RowGroups& groups) const;

  // The backward pass is two calls, so that the inputs can be freed between them. The first returns
  // the gradient of an adapter's x A^T, or an undefined tensor, which the second takes.
  at::Tensor AddWeightGradients(const at::Tensor& inputs, const kernels::RowGroups& groups,
                                const at::Tensor& gradient) const;
  at::Tensor InputGradient(const kernels::RowGroups& groups, const at::Tensor& gradient,
                           const at::Tensor& down_gradient) const;

 private:
  // scale * x A^T: [rows, the parts' ranks]
  at::Tensor Down(const at::Tensor& inputs, const kernels::RowGroups& groups) const;

  params::StackedParameter weights_;  // [slots, out, in]
  params::StackedParameter biases_;   // [slots, out]
  params::AdapterShape adapter_;
  params::StackedParameter a_;  // [slots, the parts' ranks, in]
  params::StackedParameter b_;  // [slots, the parts' outputs, rank]
};

}  // namespace ballast::model
