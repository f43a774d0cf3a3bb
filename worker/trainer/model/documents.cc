#include "worker/trainer/model/documents.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "worker/trainer/base/device.h"

namespace ballast::model {

void MarkDocuments(const DocumentRules& rules, const at::Tensor& tokens, at::Device device,
                   ForwardContext& context) {
  if (rules.mask_loss) {
    const at::Tensor loss_mask = (tokens != rules.eod_id).flatten();
    context.masked_tokens = loss_mask.numel() - loss_mask.sum().item<int64_t>();
    context.loss_mask = base::ToDevice(loss_mask, device);
  }
  if (!rules.reset_attention && !rules.reset_positions) return;
  const at::Tensor offsets = at::arange(tokens.size(1), tokens.options()).expand_as(tokens);
  const at::Tensor starts_document = rules.fixed_length > 0 ? offsets % rules.fixed_length == 0
                                                            : tokens.roll(1, 1) == rules.eod_id;
  // [samples, sequence]: the offset at which each token's document starts.
  const at::Tensor starts = std::get<0>((offsets * starts_document).cummax(1)).contiguous();
  if (rules.reset_attention) context.documents = kernels::DocumentsOf(starts, device);
  if (rules.reset_positions)
    context.positions = base::ToDevice((offsets - starts).contiguous().flatten(), device);
}

at::Tensor MarkConversations(const layout::Samples& samples, PackedSamples packed, int64_t multiple,
                             at::Device device, ForwardContext& context) {
  context.samples = 1;
  context.sequence = layout::RoundUp(std::max<int64_t>(1, samples.tokens()), multiple);
  std::vector<int64_t> ids(samples.ids.begin(), samples.ids.end());
  ids.resize(context.sequence);
  std::vector<int64_t> starts(context.sequence);
  std::iota(starts.begin(), starts.end(), 0);  // Each token of padding is a document.
  std::vector<int64_t> label_rows;
  std::vector<int64_t> labels;
  for (const int64_t length : samples.lengths) {
    const int64_t start = std::exchange(packed.tokens, packed.tokens + length);
    std::fill_n(starts.begin() + start, length, start);
    const size_t before = labels.size();
    for (int64_t token = start + 1; token < start + length; ++token) {
      if (!samples.trained[token]) continue;
      label_rows.push_back(token - 1);
      labels.push_back(ids[token]);
    }
    packed.label_counts.push_back(static_cast<int64_t>(labels.size() - before));
  }
  const auto labels_before = [&label_rows](int64_t row) {
    return std::ranges::lower_bound(label_rows, row) - label_rows.begin();
  };
  packed.own_labels = {labels_before(context.shard().begin), labels_before(context.shard().end)};
  packed.lengths = samples.lengths;
  packed.label_rows = base::ToDevice(at::tensor(label_rows, at::kLong), device);
  packed.labels = base::ToDevice(at::tensor(labels, at::kLong), device);
  context.packed = std::make_shared<const PackedSamples>(std::move(packed));
  const at::Tensor first_keys = at::tensor(starts, at::kLong);
  context.documents = kernels::DocumentsOf(first_keys.unsqueeze(0), device);
  context.documents.restarts_dropout = true;
  context.positions =
      base::ToDevice(at::arange(context.sequence, first_keys.options()) - first_keys, device);
  return base::ToDevice(at::tensor(ids, at::kLong), device).unsqueeze(0);
}

}  // namespace ballast::model
