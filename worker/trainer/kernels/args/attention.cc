#include "worker/trainer/kernels/args/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "layout/range.h"

namespace ballast::kernels {

at::Tensor EmptyAttentionOutput(const QueryKeyValue& inputs) {
  const AttentionSizes sizes(inputs);
  return at::empty({sizes.batch, sizes.sequence, sizes.heads, inputs.value.size(3)},
                   inputs.query.options());
}

at::Tensor AttentionMask(const QueryKeyValue& inputs, const AttentionOptions& options,
                         layout::Range queries) {
  const at::Tensor keys = at::arange(queries.end, inputs.query.options().dtype(at::kLong));
  at::Tensor later = keys > keys.slice(0, queries.begin).view({1, 1, -1, 1});
  if (!options.first_key.defined()) return later;
  const at::Tensor first = options.first_key.view({-1, 1, inputs.query.size(1), 1});
  return later | (keys < first.slice(2, queries.begin, queries.end));
}

}  // namespace ballast::kernels
