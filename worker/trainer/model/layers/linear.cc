#include "worker/trainer/model/layers/linear.h"

#include <utility>

#include "layout/tensors.h"
#include "worker/trainer/kernels/matmul.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

Linear::Linear(const params::ParameterStore& store, const std::string& name,
               distributed::TensorParallelGroup group)
    : weight_(store.Get(name + ".weight")),
      bias_(store.Find(name + ".bias")),
      adapter_(store, name) {
  if (weight_.split() == layout::TensorSplit::kColumnParallel) input_group_ = group;
  if (weight_.split() == layout::TensorSplit::kRowParallel) output_group_ = group;
}

at::Tensor Linear::Forward(const at::Tensor& input) const {
  return ForwardAs(input, input.scalar_type());
}

at::Tensor Linear::ForwardInFp32(const at::Tensor& input) const {
  return ForwardAs(input, at::kFloat);
}

at::Tensor Linear::ForwardAs(const at::Tensor& input, at::ScalarType type) const {
  const at::Tensor x = input.detach();
  return Attach(input, ForwardNoGrad(x, type),
                [this, x](const at::Tensor& gradient) { return Backward(x, gradient); });
}

at::Tensor Linear::ForwardNoGrad(const at::Tensor& input, at::ScalarType type) const {
  const params::WeightsInUse in_use({&weight_, &adapter_.a(), &adapter_.b(), &bias_});
  const at::Tensor& weight = weight_.weight();
  at::Tensor x = input_group_.AllGatherSequence(input);
  // oneDNN would round a matmul of two bf16 matrices to bf16, which cuBLAS does not.
  at::Tensor output = kernels::Matmul(x, (weight.is_cpu() ? weight.to(type) : weight).t(), type);
  adapter_.AddOutput(std::exchange(x, {}), output);
  output = output_group_.ReduceScatterOrAllReduce(output);
  if (bias_) output.add_(bias_.weight());
  return output;
}

at::Tensor Linear::Backward(const at::Tensor& input, const at::Tensor& output_gradient) const {
  // dW += dy^T x, db += sum(dy) and dx = dy W. Under sequence parallelism the forward pass saved
  // only this rank's shard of x, so x is all-gathered again.
  const params::WeightsInUse in_use({&weight_, &adapter_.a(), &adapter_.b()});
  const at::Tensor gradient = output_group_.AllGatherSequence(output_gradient);
  at::Tensor x = input_group_.AllGatherSequence(input);
  if (weight_.is_trained())
    kernels::Matmul(gradient.t(), std::exchange(x, {}), weight_.OpenGradient(),
                    kernels::Into::kAdd);
  if (bias_.is_trained()) kernels::AddColumnSums(output_gradient, bias_.OpenGradient());
  const at::Tensor input_gradient =
      kernels::Matmul(gradient, weight_.weight(), input.scalar_type());
  adapter_.Backward(x, gradient, input_gradient);
  weight_.GradientDone();
  bias_.GradientDone();
  adapter_.GradientsDone();
  return input_group_.ReduceScatterOrAllReduce(input_gradient);
}

}  // namespace ballast::model
