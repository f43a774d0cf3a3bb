#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

// Connects hand-written backward passes to autograd, as a `torch.autograd.Function` does. A layer
// computes on detached inputs, and then attaches its outputs with a closure that captures the
// tensors to save for the backward pass. The closure is freed once it has run, or at once if
// gradients are disabled. It may capture the layer, which must then outlive the backward pass.
//
// Weights are not in the graph. The closures add the weights' gradients straight into the flat
// gradient buffer, as Megatron's gradient accumulation fusion does with `main_grad`.
namespace ballast::model {

using Tensors = std::vector<at::Tensor>;

// Returns `outputs` as the results of one graph node. `backward` maps their gradients, which are
// contiguous, to those of `inputs`. It must not capture an output: that is a reference cycle.
Tensors Attach(const Tensors& inputs, Tensors outputs,
               std::function<Tensors(const Tensors&)> backward);

at::Tensor Attach(const at::Tensor& input, at::Tensor output,
                  std::function<at::Tensor(const at::Tensor&)> backward);

// Starts a graph at a tensor that has no differentiable input on this rank: the embedding's output,
// or activations from the previous pipeline stage. `backward` receives its gradient.
at::Tensor AttachSource(at::Tensor output, std::function<void(const at::Tensor&)> backward);

// Ends a graph at `input` without keeping that tensor's memory, like Megatron's
// `deallocate_output_tensor`. Call the result with its gradient to run the backward pass.
std::function<void(at::Tensor)> AttachSink(const at::Tensor& input);

}  // namespace ballast::model
