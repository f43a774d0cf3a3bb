#include "worker/trainer/params/parameter.h"

#include <utility>

namespace ballast::params {

Parameter::Parameter(at::Tensor weight, at::Tensor gradient, int bucket, const BucketHooks* hooks,
                     layout::TensorSplit split, bool has_redundant_gradient)
    : weight_(std::move(weight)),
      gradient_(std::move(gradient)),
      bucket_(bucket),
      hooks_(hooks),
      split_(split),
      has_redundant_gradient_(has_redundant_gradient) {}

const at::Tensor& Parameter::OpenGradient() const {
  if (is_trained()) Call(&BucketHooks::before_gradient);
  return gradient_;
}

void Parameter::GradientDone() const {
  if (!is_trained()) return;
  if (has_redundant_gradient_) OpenGradient().zero_();
  Call(&BucketHooks::gradient_done);
}

void Parameter::Call(BucketHooks::Hook BucketHooks::* hook) const {
  if (hooks_ != nullptr && hooks_->*hook) (hooks_->*hook)(bucket_);
}

WeightsInUse::WeightsInUse(std::vector<const Parameter*> parameters)
    : parameters_(std::move(parameters)) {
  for (const Parameter* parameter : parameters_) parameter->Call(&BucketHooks::before_use);
}

WeightsInUse::~WeightsInUse() {
  for (const Parameter* parameter : parameters_) parameter->Call(&BucketHooks::after_use);
}

}  // namespace ballast::params
