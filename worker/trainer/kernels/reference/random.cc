#include "worker/trainer/kernels/reference/random.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <numbers>
#include <numeric>
#include <span>
#include <vector>

#include "layout/random_key.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/reference/ops.h"

namespace ballast::kernels::reference {
namespace {

constexpr int64_t kWordMask = 0xFFFFFFFF;

template <typename Word>
at::Tensor KeyedWords(const Word& key_low, const Word& key_high, const at::Tensor& indices) {
  return MixWords((MixWords(indices ^ key_low) + key_high) & kWordMask);
}

at::Tensor UniformValues(layout::RandomKey key, int64_t first, const at::Tensor& like) {
  const at::Tensor bits = RandomWords(key, first, like.numel(), like.device());
  return (bits.bitwise_right_shift(9).to(at::kFloat) + 0.5) * 0x1p-23;
}

}  // namespace

at::Tensor RandomWords(layout::RandomKey key, int64_t first, int64_t count, at::Device device) {
  const at::Tensor indices = at::arange(first, first + count, at::dtype(at::kLong).device(device));
  return KeyedWords<int64_t>(key.low(), key.high(), indices & kWordMask);
}

at::Tensor MixWords(at::Tensor words) {
  words = ((words ^ words.bitwise_right_shift(16)) * int64_t{layout::kMix32First}) & kWordMask;
  // Read as a signed number, the multiplier gives the same low half, and cannot overflow.
  const auto multiplier = static_cast<int32_t>(layout::kMix32Second);
  words = ((words ^ words.bitwise_right_shift(15)) * multiplier) & kWordMask;
  return words ^ words.bitwise_right_shift(16);
}

at::Tensor DropoutFactors(const Dropout& dropout, std::span<const int64_t> rows, int64_t columns,
                          at::Device device) {
  if (dropout.rate == 0)
    return at::ones({std::ssize(rows), columns}, at::dtype(at::kFloat).device(device));
  at::Tensor keys = at::empty({std::ssize(rows), 2}, at::kLong);
  auto* word = keys.data_ptr<int64_t>();
  for (const int64_t row : rows) {
    const layout::RandomKey key = dropout.Row(row).key;
    *word++ = key.low();
    *word++ = key.high();
  }
  keys = base::ToDevice(keys, device);
  const at::Tensor bits =
      KeyedWords(keys.narrow(1, 0, 1), keys.narrow(1, 1, 1), at::arange(columns, keys.options()));
  const RowDropout any_row = dropout.Row(0);
  return (bits >= int64_t{any_row.threshold}).to(at::kFloat) * any_row.scale;
}

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual) {
  const int64_t width = input.size(1);
  if (dropout.rate == 0) return input + residual;
  std::vector<int64_t> rows(input.size(0));
  std::iota(rows.begin(), rows.end(), 0);
  const at::Tensor kept = input * DropoutFactors(dropout, rows, width, input.device());
  return (residual.defined() ? kept + residual : kept).type_as(input);
}

void FillNormal(layout::RandomKey radius_key, layout::RandomKey angle_key, int64_t first,
                double deviation, const at::Tensor& output) {
  const at::Tensor radius = (UniformValues(radius_key, first, output).log() * -2).sqrt();
  const at::Tensor angle = UniformValues(angle_key, first, output) * (2 * std::numbers::pi);
  output.copy_(radius * angle.cos() * deviation);
}

}  // namespace ballast::kernels::reference
