#pragma once

#include <variant>

#include "worker/trainer/kernels/cuda/bodies/adamw.h"
#include "worker/trainer/kernels/cuda/bodies/cross_entropy.h"
#include "worker/trainer/kernels/cuda/bodies/elementwise.h"
#include "worker/trainer/kernels/cuda/bodies/norm.h"
#include "worker/trainer/kernels/cuda/bodies/permute.h"
#include "worker/trainer/kernels/cuda/bodies/routing.h"
#include "worker/trainer/kernels/cuda/bodies/sums.h"

namespace ballast::kernels::cuda {

// A call of any kernel. Listing one here compiles it for the GPU and for the tests' emulator.
using Kernel =
    std::variant<ActivationKernel<false>, ActivationKernel<true>, AdamWKernel, AddColumnSumsKernel,
                 AddToGroupsKernel, CombineKernel, CrossEntropyKernel, DropoutAddKernel,
                 LogSumExpKernel, NormBackwardKernel, NormKernel, PartialColumnSumsKernel,
                 PermuteKernel, RopeKernel, RowDotsKernel, SortByGroupKernel, SumOfSquaresKernel,
                 TopKKernel>;

}  // namespace ballast::kernels::cuda
