#include "worker/trainer/selftest/test_values.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <span>

#include "layout/random_key.h"

namespace ballast::selftest {

// Each is the centred sum of twelve uniform 20-bit integers, which fp32 holds exactly.
at::Tensor TestValues(uint64_t seed, at::IntArrayRef sizes, at::ScalarType type) {
  constexpr int64_t kMask = (1 << 20) - 1;
  const at::Tensor values = at::empty(sizes, at::kFloat);
  uint64_t counter = layout::RandomKey{}.With(seed).value;
  for (float& value : std::span(values.data_ptr<float>(), values.numel())) {
    int64_t sum = -6 * kMask;
    for (int i = 0; i < 4; ++i) {
      const auto bits = static_cast<int64_t>(layout::Mix64(counter += 0x9E3779B97F4A7C15ULL));
      sum += (bits & kMask) + (bits >> 20 & kMask) + (bits >> 40 & kMask);
    }
    value = static_cast<float>(sum) * 0x1p-20F;
  }
  return values.to(type);
}

at::Tensor TestIndices(uint64_t seed, at::IntArrayRef sizes, int64_t end) {
  return (TestValues(seed, sizes) * 0x1p20).to(at::kLong).remainder(end);
}

at::Tensor Magnitude(const at::Tensor& values) {
  return values.detach().cpu().to(at::kDouble).abs();
}

}  // namespace ballast::selftest
