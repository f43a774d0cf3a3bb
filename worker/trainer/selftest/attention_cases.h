#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/selftest/kernel_case.h"

namespace ballast::selftest {

// Returns attention's output on a device, and then the gradients of the query, the key and the
// value. The arguments are on the host. `first_key` is [batch, sequence], or undefined. `others`
// has any window, cap or sinks. The sinks' gradient then comes last.
KernelResults AttentionResults(at::Device device, const kernels::QueryKeyValue& inputs,
                               const at::Tensor& output_gradient, const kernels::Dropout& dropout,
                               double scale_factor, const at::Tensor& first_key = {},
                               kernels::AttentionOptions others = {});

}  // namespace ballast::selftest
