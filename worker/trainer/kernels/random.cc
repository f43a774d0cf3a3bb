#include "worker/trainer/kernels/random.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <numbers>
#include <numeric>
#include <vector>

#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/elementwise.h"

namespace ballast::kernels {
namespace {

constexpr int64_t kWordMask = 0xFFFFFFFF;

template <typename Word>
at::Tensor PlainBits(const Word& key_low, const Word& key_high, const at::Tensor& indices) {
  return MixWords((MixWords(indices ^ key_low) + key_high) & kWordMask);
}

at::Tensor PlainUniform(layout::RandomKey key, int64_t first, const at::Tensor& like) {
  const at::Tensor bits = RandomWords(key, first, like.numel(), like.device());
  return (bits.bitwise_right_shift(9).to(at::kFloat) + 0.5) * 0x1p-23;
}

}  // namespace

at::Tensor RandomWords(layout::RandomKey key, int64_t first, int64_t count, at::Device device) {
  const at::Tensor indices = at::arange(first, first + count, at::dtype(at::kLong).device(device));
  return PlainBits<int64_t>(key.low(), key.high(), indices & kWordMask);
}

at::Tensor MixWords(at::Tensor words) {
  words = ((words ^ words.bitwise_right_shift(16)) * int64_t{layout::kMix32First}) & kWordMask;
  // The multiplier's signed twin gives the same low half, and cannot overflow.
  const auto multiplier = static_cast<int32_t>(layout::kMix32Second);
  words = ((words ^ words.bitwise_right_shift(15)) * multiplier) & kWordMask;
  return words ^ words.bitwise_right_shift(16);
}

cpu::RowDropout Dropout::Row(int64_t row) const {
  if (rate == 0) return {};
  return {key.With(first_row + row), static_cast<uint32_t>(rate * 0x1p32),
          static_cast<float>(1 / (1 - rate))};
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
  keys = ToDevice(keys, device);
  const at::Tensor bits =
      PlainBits(keys.narrow(1, 0, 1), keys.narrow(1, 1, 1), at::arange(columns, keys.options()));
  const cpu::RowDropout any_row = dropout.Row(0);
  return (bits >= int64_t{any_row.threshold}).to(at::kFloat) * any_row.scale;
}

at::Tensor DropoutAdd(const Dropout& dropout, const at::Tensor& input, const at::Tensor& residual) {
  const tracing::Span span("dropout and residual");
  if (dropout.rate == 0 && !residual.defined()) return input.alias();
  const int64_t width = input.size(1);
  if (!UsesCpuBackend(input)) {
    if (dropout.rate == 0) return input + residual;
    std::vector<int64_t> rows(input.size(0));
    std::iota(rows.begin(), rows.end(), 0);
    const at::Tensor kept = input * DropoutFactors(dropout, rows, width, input.device());
    return (residual.defined() ? kept + residual : kept).type_as(input);
  }
  at::Tensor output = at::empty(input.sizes(), input.options());
  const cpu::Array x = ArrayOf(input);
  const cpu::Array added = ArrayOf(residual);
  const cpu::Array y = ArrayOf(output);
  ForEachRow(input.size(0), width, [&](int64_t row) {
    cpu::DropoutAdd(x + row * width, added + row * width, dropout.Row(row), y + row * width, width);
  });
  return output;
}

void FillNormal(layout::RandomKey key, int64_t first, double deviation, const at::Tensor& output) {
  const layout::RandomKey radius_key = key.With("radius");
  const layout::RandomKey angle_key = key.With("angle");
  if (!UsesCpuBackend(output)) {
    const at::Tensor radius = (PlainUniform(radius_key, first, output).log() * -2).sqrt();
    const at::Tensor angle = PlainUniform(angle_key, first, output) * (2 * std::numbers::pi);
    output.copy_(radius * angle.cos() * deviation);
    return;
  }
  const cpu::Array values = ArrayOf(output);
  ParallelRanges(output.numel(), 1, [&](int64_t begin, int64_t end) {
    cpu::FillNormal(radius_key, angle_key, first + begin, static_cast<float>(deviation),
                    values + begin, end - begin);
  });
}

}  // namespace ballast::kernels
