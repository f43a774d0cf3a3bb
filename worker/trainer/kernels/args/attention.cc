#include "worker/trainer/kernels/args/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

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

at::Tensor EmptyAttentionOutput(const QueryKeyValue& inputs) {
  const AttentionSizes sizes(inputs);
  return at::empty({sizes.batch, sizes.sequence, sizes.heads, inputs.value.size(3)},
                   inputs.query.options());
}

at::Tensor AttentionMask(const QueryKeyValue& inputs, const AttentionOptions& options,
                         layout::Range queries) {
  const at::Tensor keys = at::arange(queries.end, inputs.query.options().dtype(at::kLong));
  at::Tensor later = keys > keys.slice(0, queries.begin).view({1, 1, -1, 1});
  if (!options.documents.first_key.defined()) return later;
  const at::Tensor first = options.documents.first_key.view({-1, 1, inputs.query.size(1), 1});
  return later | (keys < first.slice(2, queries.begin, queries.end));
}

}  // namespace ballast::kernels
