#include "worker/trainer/kernels/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/attention_forms.h"
#include "worker/trainer/kernels/backend.h"

namespace ballast::kernels {
namespace {

bool UseLibraryForm(const QueryKeyValue& inputs, const AttentionOptions& options) {
  // With documents it needs a mask of all queries and keys.
  constexpr int64_t kLargestMask = 128 << 20;
  const attention::Sizes sizes(inputs);
  return UsesCudaBackend(inputs.query) && options.dropout.rate == 0 &&
         (!options.first_key.defined() ||
          sizes.batch * sizes.sequence * sizes.sequence <= kLargestMask);
}

}  // namespace

at::Tensor attention::EmptyOutput(const QueryKeyValue& inputs) {
  const Sizes sizes(inputs);
  return at::empty({sizes.batch, sizes.sequence, sizes.heads, inputs.value.size(3)},
                   inputs.query.options());
}

at::Tensor attention::HiddenKeys(const QueryKeyValue& inputs, const AttentionOptions& options,
                                 layout::Range queries) {
  const at::Tensor keys = at::arange(queries.end, inputs.query.options().dtype(at::kLong));
  at::Tensor later = keys > keys.slice(0, queries.begin).view({1, 1, -1, 1});
  if (!options.first_key.defined()) return later;
  const at::Tensor first = options.first_key.view({-1, 1, inputs.query.size(1), 1});
  return later | (keys < first.slice(2, queries.begin, queries.end));
}

at::Tensor Attention(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const tracing::Span span("attention");
  if (UsesCpuBackend(inputs.query)) return attention::TunedOutput(inputs, options);
  return (UseLibraryForm(inputs, options) ? attention::LibraryOutput : attention::PlainOutput)(
      inputs, options);
}

QueryKeyValue AttentionBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                                const at::Tensor& output_gradient) {
  const tracing::Span span("attention backward");
  if (UsesCpuBackend(inputs.query)) {
    return attention::TunedGradients(inputs, options, output_gradient);
  }
  return (UseLibraryForm(inputs, options)
              ? attention::LibraryGradients
              : attention::PlainGradients)(inputs, options, output_gradient);
}

}  // namespace ballast::kernels
