#include "worker/trainer/kernels/args/attention.h"

#include <algorithm>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "layout/range.h"
#include "worker/trainer/base/device.h"

namespace ballast::kernels {

Documents DocumentsOf(const at::Tensor& first_key, at::Device device) {
  const at::Tensor flat = first_key.flatten().contiguous();
  const auto* const first = flat.const_data_ptr<int64_t>();
  std::vector<int32_t> starts;
  int64_t longest = 0;
  for (int64_t token = 0; token < flat.numel(); ++token) {
    const int64_t length = token % first_key.size(1) - first[token] + 1;
    if (length == 1) starts.push_back(static_cast<int32_t>(token));
    longest = std::max(longest, length);
  }
  starts.push_back(static_cast<int32_t>(flat.numel()));
  return {base::ToDevice(flat, device), base::ToDevice(at::tensor(starts, at::kInt), device),
          longest};
}

// The other documents remain, with no tokens, so that the host need not read `starts`.
Documents Documents::OfPrefix(layout::Range tokens) const {
  if (!first_key.defined()) return *this;
  // FlashAttention takes a longest document of 1 to mean that none is empty.
  return {first_key.narrow(0, tokens.begin, tokens.size()),
          (starts - tokens.begin).clamp(0, tokens.size()), std::max<int64_t>(2, longest),
          restarts_dropout};
}

at::Tensor EmptyAttentionOutput(const QueryKeyValue& inputs) {
  const AttentionSizes sizes(inputs);
  return at::empty({sizes.batch, sizes.queries(), sizes.heads, inputs.value.size(3)},
                   inputs.query.options());
}

at::Tensor EmptySinkGradients(const QueryKeyValue& inputs, const AttentionOptions& options) {
  if (!options.sinks.defined()) return {};
  return at::empty(inputs.query.sizes().slice(0, 3), options.sinks.options());
}

at::Tensor AttentionMask(const QueryKeyValue& inputs, const AttentionOptions& options,
                         layout::Range queries) {
  const at::Tensor keys = at::arange(queries.end, inputs.query.options().dtype(at::kLong));
  const at::Tensor positions = keys.slice(0, queries.begin).view({1, 1, -1, 1});
  at::Tensor masked = keys > positions;
  if (options.window > 0) masked = masked | (keys <= positions - options.window);
  if (!options.documents.first_key.defined()) return masked;
  const at::Tensor first = options.documents.first_key.view({-1, 1, inputs.key.size(1), 1});
  return masked | (keys < first.slice(2, queries.begin, queries.end));
}

}  // namespace ballast::kernels
