// Muon in every layout. tests/e2e/test_muon.py compares it with PyTorch's.

#include <cmath>
#include <cstdint>
#include <vector>

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include "tests/support/engine/small_moe.h"
#include "worker/trainer/kernels/muon.h"

namespace ballast::trainer {
namespace {

using MuonTest = EngineTest;

// The singular values of diag(3, 4) start as 0.6 and 0.8, and each polynomial maps them by itself.
TEST_F(MuonTest, ADiagonalMatrixFollowsThePolynomials) {
  const at::Tensor wide = at::tensor({3.0F, 0.0F, 0.0F, 0.0F, 4.0F, 0.0F}).view({2, 3});
  const auto expect = [](const at::Tensor& update, double scale, double first, double second) {
    EXPECT_NEAR(update[0][0].item<double>(), scale * first, 2e-4 * scale);
    EXPECT_NEAR(update[1][1].item<double>(), scale * second, 2e-4 * scale);
    EXPECT_EQ(update.count_nonzero().item<int64_t>(), 2);
  };
  MuonConfig config{.iterates_in_bf16 = false};
  expect(kernels::Orthogonalized(wide, config), std::sqrt(3), 1.0186, 1.0056);
  config.coefficients = MuonConfig::Coefficients::kSimple;
  config.scale = MuonConfig::Scale::kShapeScaling;
  expect(kernels::Orthogonalized(wide, config), 1, 0.7229, 1.1192);
  expect(kernels::Orthogonalized(wide.t().contiguous(), config), std::sqrt(1.5), 0.7229, 1.1192);
  config.scale = MuonConfig::Scale::kUnitRmsNorm;
  config.extra_scale = 0.2;
  expect(kernels::Orthogonalized(wide, config), 0.2 * std::sqrt(2.0 / 3), 0.7229, 1.1192);
  EXPECT_EQ(kernels::Orthogonalized(at::zeros({2, 3}), config).count_nonzero().item<int64_t>(), 0);
}

TEST_F(MuonTest, EveryLayoutTrainsTheJobOfOneRank) {
  EngineConfig moe = WithMuon(WithEveryRouterOption(SmallMoe()));
  moe.model.sequence_parallel = true;
  EngineConfig fused = moe;
  fused.optimizer.muon = {.extra_scale = 0.2, .iterates_in_bf16 = false, .splits_qkv = false};
  for (int number = 0;
       const EngineConfig& config : {moe, fused, WithLatentAttention(moe), WithAdapters(moe, 3)}) {
    SCOPED_TRACE(number++);
    const auto expected = Train(config, {}, 3);
    for (const Ranks ranks : {Ranks{2}, {2, 1, 2}, {2, 2}, {2, 1, 1, 2}, {4, 2, 2}}) {
      SCOPED_TRACE(testing::Message() << ranks.world << " ranks, TP " << ranks.tensor_parallel);
      ExpectTheSameJob(*Train(config, ranks, 3), *expected);
    }
  }
}

TEST_F(MuonTest, ShardsReuseAndMigrationChangeNoBit) {
  EngineConfig plain = WithMuon(SmallMoe());
  plain.model.bf16 = true;
  plain.layout.sharded = false;
  plain.optimizer.muon = MuonConfig();
  plain.optimizer.first_moment = layout::StateFormat::kFp8;
  EngineConfig all = InBf16(WithOverlap(plain));
  all.layout.sharded = true;
  const auto migrate = [](int64_t, Engine& engine, distributed::Communicator&) {
    RotateExperts(engine);
  };
  ExpectIdentical(*Train(all, {4, 2}, 4, migrate), *Train(plain, {4, 2}, 4));
}

}  // namespace
}  // namespace ballast::trainer
