#include "worker/trainer/model/layers/lora.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/matmul.h"

namespace ballast::model {

LoraAdapter::LoraAdapter(const params::ParameterStore& store, const std::string& name)
    : shape_(store.AdapterOf(name)),
      a_(store.Find(absl::StrCat(name, layout::kLoraASuffix))),
      b_(store.Find(absl::StrCat(name, layout::kLoraBSuffix))) {}

at::Tensor LoraAdapter::Down(const at::Tensor& input) const {
  return kernels::Matmul(input, a_.weight().t(), input.scalar_type()).mul_(shape_.scale);
}

void LoraAdapter::AddOutput(const at::Tensor& input, const at::Tensor& output) const {
  if (!a_) return;
  const tracing::Span span("adapter");
  const at::Tensor down = Down(input);
  for (const layout::AdapterPart& part : shape_.parts) {
    kernels::Matmul(ColumnsOf(down, part.a_rows), params::ViewOf(b_.weight(), part.b_rows).t(),
                    ColumnsOf(output, part.outputs), kernels::Into::kAdd);
  }
}

void LoraAdapter::Backward(const at::Tensor& input, const at::Tensor& output_gradient,
                           const at::Tensor& input_gradient) const {
  if (!a_) return;
  const tracing::Span span("adapter backward");
  const at::Tensor down = Down(input);
  const at::Tensor down_gradient = at::empty(down.sizes(), down.options());
  for (const layout::AdapterPart& part : shape_.parts) {
    const at::Tensor gradient = ColumnsOf(output_gradient, part.outputs);
    kernels::Matmul(gradient.t(), ColumnsOf(down, part.a_rows),
                    params::ViewOf(b_.OpenGradient(), part.b_rows), kernels::Into::kAdd);
    kernels::Matmul(gradient, params::ViewOf(b_.weight(), part.b_rows),
                    ColumnsOf(down_gradient, part.a_rows), kernels::Into::kReplace);
  }
  down_gradient.mul_(shape_.scale);
  kernels::Matmul(down_gradient.t(), input, a_.OpenGradient(), kernels::Into::kAdd);
  kernels::Matmul(down_gradient, a_.weight(), input_gradient, kernels::Into::kAdd);
}

void LoraAdapter::GradientsDone() const {
  b_.GradientDone();
  a_.GradientDone();
}

}  // namespace ballast::model
