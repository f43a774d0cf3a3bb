#include "worker/trainer/model/recompute.h"

#include <c10/core/GradMode.h>

#include <memory>
#include <utility>

#include "worker/trainer/model/layers/autograd.h"

namespace ballast::model {

at::Tensor Recomputed(LayerFunction segment, const at::Tensor& input,
                      const ForwardContext& context) {
  if (!context.training) return segment(input, context);
  const at::Tensor x = input.detach();
  ForwardContext first = context;
  first.expert_choices = std::make_shared<ExpertChoices>();
  at::Tensor output = [&] {
    const c10::NoGradGuard no_graph;
    return segment(x, first);
  }();

  ForwardContext rerun = first;
  rerun.is_recompute = true;
  return Attach(input, std::move(output),
                [segment = std::move(segment), x, rerun](const at::Tensor& gradient) {
                  const c10::AutoGradMode record(true);
                  const at::Tensor start = x.detach().requires_grad_();
                  const at::Tensor end = segment(start, rerun);
                  if (rerun.on_graph_built) rerun.on_graph_built();
                  end.backward(gradient);
                  return start.grad();
                });
}

}  // namespace ballast::model
