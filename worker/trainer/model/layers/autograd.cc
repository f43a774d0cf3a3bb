#include "worker/trainer/model/layers/autograd.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <torch/csrc/autograd/custom_function.h>

#include <utility>

namespace ballast::model {
namespace {

using torch::autograd::AutogradContext;

struct Closure : torch::CustomClassHolder {
  Tensors outputs;
  std::function<Tensors(const Tensors&)> backward;
};

// autograd fixes the names of the two functions.
// NOLINTBEGIN(readability-identifier-naming)
struct Attached : torch::autograd::Function<Attached> {
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/,
                         const c10::intrusive_ptr<Closure>& closure) {
    context->saved_data["closure"] = c10::IValue::make_capsule(closure);
    return std::exchange(closure->outputs, {});
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const auto closure =
        c10::static_intrusive_pointer_cast<Closure>(context->saved_data.at("closure").toCapsule());
    context->saved_data.clear();
    for (at::Tensor& gradient : gradients) gradient = gradient.contiguous();
    Tensors input_gradients = closure->backward(gradients);
    input_gradients.emplace_back();  // For `closure`, which autograd counts as an input.
    return input_gradients;
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

Tensors Attach(const Tensors& inputs, Tensors outputs,
               std::function<Tensors(const Tensors&)> backward) {
  if (!at::GradMode::is_enabled()) return outputs;
  const auto closure = c10::make_intrusive<Closure>();
  closure->outputs = std::move(outputs);
  closure->backward = std::move(backward);
  return Attached::apply(at::TensorList(inputs), closure);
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
  const auto given = std::make_shared<at::Tensor>();
  const at::Tensor root = Attach(input, at::zeros({}, input.options()),
                                 [given](const at::Tensor&) { return std::exchange(*given, {}); });
  return [given, root](at::Tensor gradient) {
    *given = std::move(gradient);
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
