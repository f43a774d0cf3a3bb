#include "worker/trainer/kernels/matmul.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/ranks.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/cpu/matmul.h"

namespace ballast::kernels {
namespace {

class MatmulTest : public testing::Test {
 protected:
  void SetUp() override { at::set_num_threads(3); }
  void TearDown() override { cpu::SetBf16Matmul(original_); }

 private:
  cpu::Bf16Matmul original_ = cpu::CurrentBf16Matmul();
};

// Returns a copy that is a view among NaNs, so that a read or write past its edge shows.
at::Tensor Framed(const at::Tensor& values, bool transposed, at::Device device) {
  if (transposed) return Framed(values.t(), false, device).t();
  const at::Tensor frame =
      at::full({values.size(0) + 2, values.size(1) + 3}, std::numeric_limits<float>::quiet_NaN(),
               values.options().device(device));
  return frame.narrow(0, 1, values.size(0)).narrow(1, 1, values.size(1)).copy_(values);
}

// Checks c + a x b, or a x b over NaNs. The bits of `variant` choose whether each operand is
// transposed, each matrix's type, and whether to accumulate.
void ExpectMatmulIsRight(at::Tensor a, at::Tensor b, at::Tensor c, int variant, at::Device device) {
  SCOPED_TRACE(testing::Message() << a.sizes() << " x " << b.sizes() << ", variant " << variant);
  const auto has = [variant](int bit) { return (variant & bit) != 0; };
  const auto type = [&](int bit) { return has(bit) ? at::kFloat : at::kBFloat16; };
  a = a.to(type(4));
  b = b.to(type(8));
  c = (has(32) ? c : at::zeros_like(c)).to(type(16));
  const at::Tensor out = Framed(c, false, device);
  if (!has(32)) out.fill_(std::numeric_limits<float>::quiet_NaN());
  Matmul(Framed(a, has(1), device), Framed(b, has(2), device), out,
         has(32) ? Into::kAdd : Into::kReplace);

  // A term passes through at most k + 1 fp32 roundings, each relative to at most |a| x |b| + |c|.
  // The terms have random signs, so the errors of a long sum stay far below 16 such roundings.
  const at::Tensor exact = a.to(at::kDouble).mm(b.to(at::kDouble));
  const auto roundings = static_cast<double>(std::min<int64_t>(a.size(1) + 1, 16));
  at::Tensor bound =
      (Magnitude(a).mm(Magnitude(b)) + Magnitude(c)) * (roundings * UnitRoundoff(at::kFloat));
  // A library may round a x b to bf16 before it adds c. A bf16 output is rounded once more.
  const bool library_rounds = device.is_cpu() ? cpu::CurrentBf16Matmul() == cpu::Bf16Matmul::kOneDnn
                                              : device.is_cuda() || !has(16);
  if (library_rounds && !has(4) && !has(8))
    bound += (exact.abs() + bound) * UnitRoundoff(at::kBFloat16);
  bound += ((exact + c).abs() + bound) * UnitRoundoff(type(16));
  ExpectWithin(out, exact + c, bound);
  EXPECT_EQ(out._base().numel() - at::Tensor(out._base()).isnan().sum().item<int64_t>(), c.numel());
}

void ExpectEveryVariantIsRight(at::Device device) {
  // These are m, k and n, around the sizes of tiles, blocks and the threads' parts.
  const std::array<std::array<int64_t, 3>, 9> sizes = {{{0, 5, 7},
                                                        {5, 0, 7},
                                                        {1, 1, 1},
                                                        {12, 64, 128},
                                                        {29, 259, 83},
                                                        {1039, 33, 3},
                                                        {7, 1031, 1},
                                                        {1, 513, 300},
                                                        {2, 31, 1090}}};
  constexpr int kVariants = 64;
  for (const auto [m, k, n] : sizes) {
    const at::Tensor a = TestValues(1, {m, k});
    const at::Tensor b = TestValues(2, {k, n});
    const at::Tensor c = TestValues(3, {m, n});
    for (int variant = 0; variant < kVariants; ++variant)
      ExpectMatmulIsRight(a, b, c, variant, device);
  }
  // Here a x b = -1.0044 all but cancels c = 1, so rounding it to bf16 nearly doubles the result.
  const auto one_by_one = [](double value) { return at::full({1, 1}, value, at::kFloat); };
  for (int variant = 0; variant < kVariants; ++variant) {
    ExpectMatmulIsRight(one_by_one(-1.0625), one_by_one(0.9453125), one_by_one(1), variant, device);
  }
}

TEST_F(MatmulTest, EachMethodMatchesDoublePrecisionOnEachTarget) {
  for (const cpu::Bf16Matmul method : {cpu::Bf16Matmul::kWidened, cpu::Bf16Matmul::kPaired}) {
    cpu::SetBf16Matmul(method);
    ForEachVectorTarget([] { ExpectEveryVariantIsRight(at::kCPU); });
  }
  cpu::SetBf16Matmul(cpu::Bf16Matmul::kOneDnn);
  ExpectEveryVariantIsRight(at::kCPU);
}

TEST_F(MatmulTest, TheCudaBackendMatchesDoublePrecision) {
  base::UseDevice(TestDevice());
  ExpectEveryVariantIsRight(TestDevice());
}

TEST_F(MatmulTest, AnElementDependsOnItsOwnRowAndColumnAlone) {
  const at::Tensor a = TestValues(1, {530, 600}, at::kBFloat16);
  const at::Tensor b = TestValues(2, {600, 70}, at::kBFloat16);
  for (const cpu::Bf16Matmul method : {cpu::Bf16Matmul::kWidened, cpu::Bf16Matmul::kPaired}) {
    cpu::SetBf16Matmul(method);
    ForEachVectorTarget([&] {
      at::set_num_threads(3);
      const at::Tensor whole = Matmul(a, b, at::kFloat);
      at::set_num_threads(1);
      EXPECT_TRUE(Matmul(a, b, at::kFloat).equal(whole));
      EXPECT_TRUE(Matmul(a.slice(0, 13, 18), b.t().contiguous().t().slice(1, 5, 44), at::kFloat)
                      .equal(whole.slice(0, 13, 18).slice(1, 5, 44)));
    });
  }
}

}  // namespace
}  // namespace ballast::kernels
