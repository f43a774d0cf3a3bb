#include "worker/trainer/model/moe/grouped_linear.h"

#include <string>
#include <vector>

#include <ATen/ops/cat.h>

#include "absl/strings/str_cat.h"
#include "worker/trainer/kernels/grouped_matmul.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/layers/lora.h"

namespace ballast::model {

namespace {

// There may be fewer groups than slots.
at::Tensor SlotsInUse(const at::Tensor& stacked, const kernels::RowGroups& groups) {
  return stacked.narrow(0, 0, groups.size());
}

at::Tensor PartOfB(const at::Tensor& stacked, const layout::AdapterPart& part,
                   const kernels::RowGroups& groups) {
  return SlotsInUse(stacked, groups).narrow(1, part.b_rows.begin, part.b_rows.size());
}

}  // namespace

GroupedLinear::GroupedLinear(const params::ExpertSlots& slots, const std::string& name)
    : weights_(slots.Find(name + ".weight")),
      biases_(slots.Find(name + ".bias")),
      adapter_(slots.AdapterOf(name)),
      a_(slots.Find(absl::StrCat(name, layout::kLoraASuffix))),
      b_(slots.Find(absl::StrCat(name, layout::kLoraBSuffix))) {}

at::Tensor GroupedLinear::Down(const at::Tensor& inputs, const kernels::RowGroups& groups) const {
  return kernels::GroupedMatmul(inputs, SlotsInUse(a_.weight, groups).mT(), groups)
      .mul_(adapter_.scale);
}

at::Tensor GroupedLinear::Forward(const at::Tensor& inputs,
                                  const kernels::RowGroups& groups) const {
  at::Tensor outputs =
      kernels::GroupedMatmul(inputs, SlotsInUse(weights_.weight, groups).mT(), groups);
  for (int64_t slot = 0; biases_.weight.defined() && slot < groups.size(); ++slot) {
    if (!groups[slot].empty()) params::ViewOf(outputs, groups[slot]).add_(biases_.weight[slot]);
  }
  if (adapter_.parts.empty()) return outputs;
  const at::Tensor down = Down(inputs, groups);
  for (const layout::AdapterPart& part : adapter_.parts) {
    ColumnsOf(outputs, part.outputs)
        .add_(kernels::GroupedMatmul(ColumnsOf(down, part.a_rows).contiguous(),
                                     PartOfB(b_.weight, part, groups).mT(), groups));
  }
  return outputs;
}

at::Tensor GroupedLinear::AddWeightGradients(const at::Tensor& inputs,
                                             const kernels::RowGroups& groups,
                                             const at::Tensor& gradient) const {
  if (weights_.gradient.defined())
    kernels::AddGroupedWeightGradient(gradient, inputs, groups,
                                      SlotsInUse(weights_.gradient, groups));
  for (int64_t slot = 0; biases_.gradient.defined() && slot < groups.size(); ++slot) {
    if (!groups[slot].empty())
      kernels::AddColumnSums(params::ViewOf(gradient, groups[slot]), biases_.gradient[slot]);
  }
  if (adapter_.parts.empty()) return {};
  const at::Tensor down = Down(inputs, groups);
  std::vector<at::Tensor> by_part;
  for (const layout::AdapterPart& part : adapter_.parts) {
    const at::Tensor own = ColumnsOf(gradient, part.outputs).contiguous();
    kernels::AddGroupedWeightGradient(own, ColumnsOf(down, part.a_rows).contiguous(), groups,
                                      PartOfB(b_.gradient, part, groups));
    by_part.push_back(kernels::GroupedMatmul(own, PartOfB(b_.weight, part, groups), groups));
  }
  at::Tensor down_gradient = at::cat(by_part, 1).mul_(adapter_.scale);
  kernels::AddGroupedWeightGradient(down_gradient, inputs, groups, SlotsInUse(a_.gradient, groups));
  return down_gradient;
}

at::Tensor GroupedLinear::InputGradient(const kernels::RowGroups& groups,
                                        const at::Tensor& gradient,
                                        const at::Tensor& down_gradient) const {
  at::Tensor result = kernels::GroupedMatmul(gradient, SlotsInUse(weights_.weight, groups), groups);
  if (down_gradient.defined())
    result.add_(kernels::GroupedMatmul(down_gradient, SlotsInUse(a_.weight, groups), groups));
  return result;
}

}  // namespace ballast::model
