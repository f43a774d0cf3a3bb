#include "worker/trainer/optim/state_view.h"

namespace ballast::optim {

kernels::StateTensor StateView::at(std::string_view name) const {
  for (const Array& array : arrays) {
    if (array.declared->name == name) return array.tensor;
  }
  return {};
}

std::vector<at::Tensor*> StateView::PersistentTensors() {
  std::vector<at::Tensor*> tensors = {&weights.weight, &weights.master, &weights.residual};
  for (Array& array : arrays) {
    tensors.push_back(&array.tensor.values);
    tensors.push_back(&array.tensor.bases);
  }
  std::erase_if(tensors, [](const at::Tensor* tensor) { return !tensor->defined(); });
  return tensors;
}

}  // namespace ballast::optim
