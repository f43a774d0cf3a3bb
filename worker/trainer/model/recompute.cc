#include "worker/trainer/model/recompute.h"

#include <c10/core/GradMode.h>

#include <memory>
#include <utility>

#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

at::Tensor RunWithRecompute(LayerFunction layers, const at::Tensor& input,
                            const ForwardContext& context) {
  if (!context.training) return layers(input, context);
  const at::Tensor x = input.detach();
  ForwardContext first = context;
  first.expert_choices = std::make_shared<ExpertChoices>();
  at::Tensor output = [&] {
    const c10::NoGradGuard no_grad;
    return layers(x, first);
  }();

  ForwardContext recompute = first;
  recompute.is_recompute = true;
  return Attach(input, std::move(output),
                [layers = std::move(layers), x, recompute](const at::Tensor& gradient) {
                  const c10::AutoGradMode enable_grad(true);
                  const at::Tensor start = x.detach().requires_grad_();
                  const at::Tensor end = layers(start, recompute);
                  if (recompute.on_graph_built) recompute.on_graph_built();
                  end.backward(gradient);
                  return start.grad();
                });
}

}  // namespace ballast::model
