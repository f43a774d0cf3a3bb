#pragma once

#include <string_view>
#include <vector>

#include "plan/config/optimizer.h"
#include "worker/trainer/kernels/args/master_weights.h"
#include "worker/trainer/kernels/args/state_tensor.h"

namespace ballast::optim {

// Views of the weights, the gradients and the optimizer state of one range of the flat buffers.
struct StateView {
  struct Array {
    const StateArray* declared = nullptr;
    kernels::StateTensor tensor;
  };

  kernels::MasterWeights weights;
  at::Tensor gradient;
  std::vector<Array> arrays;  // Those of `kStateArrays` that the job keeps, in that order.

  // The result's tensors are undefined if the job does not keep that array.
  kernels::StateTensor at(std::string_view name) const;

  // Every tensor that carries over from one step to the next, which is all but the gradient.
  std::vector<at::Tensor*> PersistentTensors();
};

}  // namespace ballast::optim
