#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

// Joins hand-written backward passes to autograd. A layer computes on detached inputs, then
// attaches its outputs with a closure that holds whatever the backward pass needs. The closure is
// dropped once it has run, or at once if no gradient is being recorded.
//
// Weights are not in the graph: the closures add their gradients straight into the buckets.
namespace ballast::model {

using Tensors = std::vector<at::Tensor>;

// `backward` maps the outputs' gradients, which are contiguous, to the inputs'.
// It must not hold an output, which would keep itself alive.
Tensors Attach(const Tensors& inputs, Tensors outputs,
               std::function<Tensors(const Tensors&)> backward);

at::Tensor Attach(const at::Tensor& input, at::Tensor output,
                  std::function<at::Tensor(const at::Tensor&)> backward);

// For an output that depends on weights alone, and so starts a graph.
at::Tensor AttachSource(at::Tensor output, std::function<void(const at::Tensor&)> backward);

// The end of a graph, which does not keep its last tensor. Call the result with that one's
// gradient.
std::function<void(at::Tensor)> AttachSink(const at::Tensor& input);

}  // namespace ballast::model
