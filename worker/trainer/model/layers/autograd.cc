#include "worker/trainer/model/layers/autograd.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <torch/csrc/autograd/custom_function.h>

#include <memory>
#include <utility>

namespace ballast::model {
namespace {

using torch::autograd::AutogradContext;

struct BackwardClosure : torch::CustomClassHolder {
  Tensors outputs;
  std::function<Tensors(const Tensors&)> backward;
};

// Autograd requires the names `forward` and `backward`.
// NOLINTBEGIN(readability-identifier-naming)
struct ClosureFunction : torch::autograd::Function<ClosureFunction> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<BackwardClosure>& closure) {
    context->saved_data["closure"] = c10::IValue::make_capsule(closure);
    return std::exchange(closure->outputs, {});
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const auto closure = c10::static_intrusive_pointer_cast<BackwardClosure>(
        context->saved_data.at("closure").toCapsule());
    context->saved_data.clear();
    for (at::Tensor& gradient : gradients) gradient = gradient.contiguous();
    Tensors input_gradients = closure->backward(gradients);
    input_gradients.emplace_back();  // Autograd counts `closure` as an input too.
    return input_gradients;
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

Tensors Attach(const Tensors& inputs, Tensors outputs,
               std::function<Tensors(const Tensors&)> backward) {
  if (!at::GradMode::is_enabled()) return outputs;
  const auto closure = c10::make_intrusive<BackwardClosure>();
  closure->outputs = std::move(outputs);
  closure->backward = std::move(backward);
  return ClosureFunction::apply(at::TensorList(inputs), closure);
}

at::Tensor Attach(const at::Tensor& input, at::Tensor output,
                  std::function<at::Tensor(const at::Tensor&)> backward) {
  return Attach(Tensors{input}, Tensors{std::move(output)},
                [backward = std::move(backward)](const Tensors& gradients) {
                  return Tensors{backward(gradients.front())};
                })
      .front();
}

std::function<void(at::Tensor)> AttachSink(const at::Tensor& input) {
  const auto input_gradient = std::make_shared<at::Tensor>();
  const at::Tensor root =
      Attach(input, at::zeros({}, input.options()),
             [input_gradient](const at::Tensor&) { return std::exchange(*input_gradient, {}); });
  return [input_gradient, root](at::Tensor gradient) {
    *input_gradient = std::move(gradient);
    root.backward();
  };
}

at::Tensor AttachSource(at::Tensor output, std::function<void(const at::Tensor&)> backward) {
  const at::Tensor anchor = at::empty({0}, output.options()).requires_grad_();
  return Attach(anchor, std::move(output),
                [backward = std::move(backward)](const at::Tensor& gradient) {
                  backward(gradient);
                  return at::Tensor();
                });
}

}  // namespace ballast::model
