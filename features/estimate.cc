#include "features/estimate.h"

#include "common/plan_layout.h"

namespace ballast::features {

v1::MemoryEstimate EstimateMemory(const v1::Plan& plan) {
  const layout::StateLayout layout =
      layout::LayOutState(ShapeOf(plan), GridOf(plan, 0), LayoutOptionsOf(plan));
  const bool bf16 = plan.args().bf16();
  const v1::Patch* residual = FindPatch(plan, v1::Patch::kMasterWeights);
  const int master_bytes = residual != nullptr ? 2 : 4;

  v1::MemoryEstimate memory;
  memory.set_weight_bytes(layout.elements * (bf16 ? 2 : 4));
  memory.set_gradient_bytes(layout.elements * 4);
  memory.set_optimizer_bytes(layout.owned_elements * (8 + (bf16 ? master_bytes : 0)));
  memory.set_state_bytes(memory.weight_bytes() + memory.gradient_bytes() +
                         memory.optimizer_bytes());
  if (residual != nullptr) {
    v1::Saving& saving = *memory.add_savings();
    saving.set_feature(residual->feature());
    saving.set_bytes(layout.owned_elements * 2);
  }
  return memory;
}

}  // namespace ballast::features
