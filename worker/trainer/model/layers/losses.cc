#include "worker/trainer/model/layers/losses.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

namespace ballast::model {

Losses::Losses(std::vector<LossTerm> terms, at::Device device)
    : terms_(std::move(terms)),
      values_(at::zeros({std::ssize(terms_)}, at::dtype(at::kDouble).device(device))) {}

void Losses::Add(const LossTerm& term, const at::Tensor& value) const {
  const auto found = std::ranges::find(terms_, term.name, &LossTerm::name);
  TORCH_CHECK(found != terms_.end(), "The job has no loss term ", term.name);
  values_[found - terms_.begin()].add_(value.detach());
}

void Losses::Scale(double micro_batch_weight, int64_t moe_layers) const {
  values_.mul_(micro_batch_weight);
  for (int64_t i = 0; i < std::ssize(terms_); ++i) {
    if (terms_[i].per_moe_layer) values_[i].div_(std::max<int64_t>(1, moe_layers));
  }
}

std::vector<double> Losses::Read() const {
  const at::Tensor on_host = values_.cpu();
  const auto* const first = on_host.const_data_ptr<double>();
  return {first, first + on_host.numel()};
}

}  // namespace ballast::model
