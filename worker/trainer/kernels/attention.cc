#include "worker/trainer/kernels/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <limits>
#include <vector>

#include "worker/trainer/kernels/attention_forms.h"
#include "worker/trainer/kernels/forms.h"
#include "worker/trainer/timeline.h"

namespace ballast::kernels {
namespace {

using attention::ForHead;
using attention::Sizes;

// The whole computation in fp32, on [batch, heads, sequence, ...] tensors.
class PlainAttention {
 public:
  PlainAttention(const QueryKeyValue& inputs, const AttentionOptions& options)
      : sizes_(inputs, options.gain),
        dtype_(inputs.query.scalar_type()),
        query_(HeadsFirst(inputs.query)),
        key_(HeadsFirst(inputs.key).repeat_interleave(sizes_.group, 1)),
        value_(HeadsFirst(inputs.value).repeat_interleave(sizes_.group, 1)) {
    const int64_t length = sizes_.sequence;
    probabilities_ = (query_.matmul(key_.mT()) * sizes_.scale)
                         .masked_fill(attention::HiddenKeys(inputs, options),
                                      -std::numeric_limits<float>::infinity())
                         .softmax(-1);
    std::vector<at::Tensor> masks;
    masks.reserve(sizes_.heads);
    for (int64_t head = 0; head < sizes_.heads; ++head) {
      masks.push_back(DropoutFactors(ForHead(options.dropout, head), sizes_.batch * length, length,
                                     query_.device())
                          .view({sizes_.batch, length, length}));
    }
    kept_ = at::stack(masks, 1);
  }

  at::Tensor Output() const { return TokensFirst((probabilities_ * kept_).matmul(value_)); }

  QueryKeyValue Gradients(const at::Tensor& output_gradient) const {
    const at::Tensor gradient = HeadsFirst(output_gradient);
    const at::Tensor products = gradient.matmul(value_.mT()) * kept_ * probabilities_;
    const at::Tensor scores = (products - probabilities_ * products.sum(-1, true)) * sizes_.scale;
    return {TokensFirst(scores.matmul(key_)), TokensFirst(SumGroups(scores.mT().matmul(query_))),
            TokensFirst(SumGroups((probabilities_ * kept_).mT().matmul(gradient)))};
  }

 private:
  static at::Tensor HeadsFirst(const at::Tensor& x) { return x.transpose(1, 2).to(at::kFloat); }
  at::Tensor TokensFirst(const at::Tensor& x) const {
    return x.transpose(1, 2).to(dtype_).contiguous();
  }
  at::Tensor SumGroups(const at::Tensor& x) const {
    return x.unflatten(1, {sizes_.key_heads, sizes_.group}).sum(2);
  }

  Sizes sizes_;
  at::ScalarType dtype_;
  at::Tensor query_, key_, value_, probabilities_, kept_;
};

// The plain form holds all of its heads' scores, so it gets one key head at a time.
template <typename Body>
void ForEachKeyHead(const QueryKeyValue& inputs, AttentionOptions options, const Body& body) {
  const Sizes sizes(inputs);
  for (int64_t head = 0; head < sizes.key_heads; ++head) {
    const auto own = [&](const at::Tensor& all) { return all.chunk(sizes.key_heads, 2)[head]; };
    body(PlainAttention({own(inputs.query), own(inputs.key), own(inputs.value)}, options), own);
    options.dropout.first_head += sizes.group;
  }
}

bool UseLibraryForm(const QueryKeyValue& inputs, const AttentionOptions& options) {
  return UseDeviceForm(inputs.query) && options.dropout.rate == 0;
}

}  // namespace

at::Tensor attention::HiddenKeys(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const int64_t length = inputs.query.size(1);
  const at::Tensor keys = at::arange(length, inputs.query.options().dtype(at::kLong));
  const at::Tensor later = keys > keys.view({1, 1, length, 1});
  const at::Tensor& first = options.first_visible;
  return first.defined() ? later | (keys < first.view({-1, 1, length, 1})) : later;
}

at::Tensor Attend(const QueryKeyValue& inputs, const AttentionOptions& options) {
  const timeline::Span span("attention");
  if (UseTunedForm(inputs.query)) return attention::TunedOutput(inputs, options);
  if (UseLibraryForm(inputs, options)) return attention::LibraryOutput(inputs, options);
  std::vector<at::Tensor> outputs;
  ForEachKeyHead(inputs, options, [&](const PlainAttention& heads, const auto& /*own*/) {
    outputs.push_back(heads.Output());
  });
  return at::cat(outputs, 2);
}

QueryKeyValue AttendBackward(const QueryKeyValue& inputs, const AttentionOptions& options,
                             const at::Tensor& output_gradient) {
  const timeline::Span span("attention backward");
  if (UseTunedForm(inputs.query))
    return attention::TunedGradients(inputs, options, output_gradient);
  if (UseLibraryForm(inputs, options))
    return attention::LibraryGradients(inputs, options, output_gradient);
  std::vector<at::Tensor> queries;
  std::vector<at::Tensor> keys;
  std::vector<at::Tensor> values;
  ForEachKeyHead(inputs, options, [&](const PlainAttention& heads, const auto& own) {
    const auto [query, key, value] = heads.Gradients(own(output_gradient));
    queries.push_back(query);
    keys.push_back(key);
    values.push_back(value);
  });
  return {at::cat(queries, 2), at::cat(keys, 2), at::cat(values, 2)};
}

}  // namespace ballast::kernels
