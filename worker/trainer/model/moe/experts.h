#pragma once

#include <functional>

#include <ATen/core/Tensor.h>

#include "layout/model_shape.h"
#include "plan/config/model.h"
#include "worker/trainer/kernels/args/row_groups.h"
#include "worker/trainer/model/moe/grouped_linear.h"
#include "worker/trainer/params/expert_slots.h"

namespace ballast::model {

// A layer's local experts as one block, like Megatron's GroupedMLP. For the rows of each slot s:
//
//   y = activation(x fc1[s]^T) fc2[s]^T
//
// Each of the two is one grouped GEMM. On the CPU, an expert's results do not depend on which other
// experts share its rank.
class Experts {
 public:
  // What the forward pass keeps for the backward pass. The input is cheap to permute again.
  struct Saved {
    at::Tensor intermediate;  // [rows, expert_ffn], or twice as wide with SwiGLU.
    at::Tensor activated;     // [rows, expert_ffn], or undefined if it is recomputed.
  };

  Experts(const params::ExpertSlots& slots, const ModelConfig& config, int layer);

  // [rows, hidden] -> [rows, hidden]. Group s of the rows goes to slot s. There may be fewer groups
  // than slots. The weights must have been gathered.
  at::Tensor Forward(at::Tensor inputs, const kernels::RowGroups& groups, Saved& saved) const;
  // Accumulates the weights' gradients, and returns that of the inputs. It frees each tensor as
  // soon as it can, and asks for the `inputs` only then.
  at::Tensor Backward(const std::function<at::Tensor()>& inputs, const kernels::RowGroups& groups,
                      Saved saved, at::Tensor output_gradient) const;

 private:
  GroupedLinear fc1_;
  GroupedLinear fc2_;
  layout::ActivationSpec activation_;
  bool recompute_activation_;
};

}  // namespace ballast::model
