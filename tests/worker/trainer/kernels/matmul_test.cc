#include "worker/trainer/kernels/matmul.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <array>
#include <limits>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/ranks.h"

namespace ballast::kernels {
namespace {

class MatmulTest : public testing::Test {
 protected:
  void SetUp() override {
    at::manual_seed(0);
    at::set_num_threads(3);
  }
  void TearDown() override { SetBf16Matmul(original_); }

 private:
  Bf16Matmul original_ = CurrentBf16Matmul();
};

// A view among NaNs, so that a read or write past its edge shows.
at::Tensor Framed(const at::Tensor& values, bool transposed, at::Device device) {
  if (transposed) return Framed(values.t(), false, device).t();
  const at::Tensor frame =
      at::full({values.size(0) + 2, values.size(1) + 3}, std::numeric_limits<float>::quiet_NaN(),
               values.options().device(device));
  return frame.narrow(0, 1, values.size(0)).narrow(1, 1, values.size(1)).copy_(values);
}

// Either operand transposed or not, each matrix of either type, replacing and adding.
void ExpectEveryVariantIsRight(at::Device device, bool rounds_to_bf16) {
  // Rows, inner and columns, around the sizes of tiles, blocks and the threads' parts.
  const std::array<std::array<int64_t, 3>, 9> sizes = {{{0, 5, 7},
                                                        {5, 0, 7},
                                                        {1, 1, 1},
                                                        {12, 64, 128},
                                                        {29, 259, 83},
                                                        {1039, 33, 3},
                                                        {7, 1031, 1},
                                                        {1, 513, 300},
                                                        {2, 31, 1090}}};
  for (const auto [m, k, n] : sizes) {
    for (int variant = 0; variant < 64; ++variant) {
      SCOPED_TRACE(testing::Message() << m << "x" << k << "x" << n << " variant " << variant);
      const auto has = [variant](int bit) { return (variant & bit) != 0; };
      const auto type = [&](int bit) { return has(bit) ? at::kFloat : at::kBFloat16; };
      const at::Tensor a = at::randn({m, k}, type(4));
      const at::Tensor b = at::randn({k, n}, type(8));
      const float before = has(32) ? 1 : std::numeric_limits<float>::quiet_NaN();
      const at::Tensor out = Framed(at::full({m, n}, before, type(16)), false, device);
      Matmul(Framed(a, has(1), device), Framed(b, has(2), device), out,
             has(32) ? Into::kAdd : Into::kReplace);
      ExpectNear(out, a.to(at::kDouble).mm(b.to(at::kDouble)) + (has(32) ? 1 : 0),
                 rounds_to_bf16 && !has(4) && !has(8) ? 0x1p-6 : 0);
      EXPECT_EQ(out._base().numel() - at::Tensor(out._base()).isnan().sum().item<int64_t>(), m * n);
    }
  }
}

TEST_F(MatmulTest, EachMethodMatchesDoublePrecisionOnEachTarget) {
  for (const Bf16Matmul method : {Bf16Matmul::kWidened, Bf16Matmul::kPaired}) {
    SetBf16Matmul(method);
    ForEachVectorTarget([] { ExpectEveryVariantIsRight(at::kCPU, false); });
  }
  SetBf16Matmul(Bf16Matmul::kLibrary);
  ExpectEveryVariantIsRight(at::kCPU, true);
}

TEST_F(MatmulTest, TheDeviceFormMatchesDoublePrecision) {
  ExpectEveryVariantIsRight(TestDevice(), TestDevice().is_cuda());
}

TEST_F(MatmulTest, AnElementDependsOnItsOwnRowAndColumnAlone) {
  const at::Tensor a = at::randn({530, 600}, at::kBFloat16);
  const at::Tensor b = at::randn({600, 70}, at::kBFloat16);
  for (const Bf16Matmul method : {Bf16Matmul::kWidened, Bf16Matmul::kPaired}) {
    SetBf16Matmul(method);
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
