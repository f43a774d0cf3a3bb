// Each tuned form against its plain one: on every vector target, in both types, at awkward sizes.
#include "worker/trainer/kernels/backend.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/ranks.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/combine.h"
#include "worker/trainer/kernels/cross_entropy.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/kernels/random.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/kernels/top_k.h"

namespace ballast::kernels {
namespace {

using Tensors = std::vector<at::Tensor>;
using layout::Activation;

constexpr std::array<int64_t, 6> kWidths = {1, 7, 31, 32, 33, 515};

// `run` draws its inputs, which are the same each time.
void ExpectFormsAgree(const std::function<Tensors(int64_t width, at::ScalarType type)>& run) {
  at::set_num_threads(3);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const int64_t width : kWidths) {
      SCOPED_TRACE(testing::Message() << type << ", width " << width);
      const auto seeded = [&] {
        at::manual_seed(width);
        return run(width, type);
      };
      const Tensors expected = [&] {
        const ScopedReferenceBackend plain;
        return seeded();
      }();
      ForEachVectorTarget([&] {
        const Tensors actual = seeded();
        for (size_t i = 0; i < expected.size(); ++i) {
          SCOPED_TRACE(testing::Message() << "result " << i);
          EXPECT_EQ(actual[i].scalar_type(), expected[i].scalar_type());
          ExpectNear(actual[i], expected[i]);
        }
      });
    }
  }
}

TEST(FormsTest, Activations) {
  for (const Activation kind : {Activation::kGelu, Activation::kGeluTanh, Activation::kSwiglu}) {
    ExpectFormsAgree([kind](int64_t width, at::ScalarType type) {
      const at::Tensor x = at::randn({67, width * layout::InputsPerOutput(kind)}, type) * 3;
      const at::Tensor gradient = at::randn({67, width}, type);
      return Tensors{Activate(kind, x), ActivateBackward(kind, x, gradient),
                     Activate(kind, x * 500), ActivateBackward(kind, x * 500, gradient),
                     Activate(kind, x.narrow(0, 0, 0))};
    });
  }
}

TEST(FormsTest, Norms) {
  for (const layout::NormKind kind : {layout::NormKind::kLayerNorm, layout::NormKind::kRmsNorm}) {
    ExpectFormsAgree([kind](int64_t width, at::ScalarType type) {
      const NormSpec spec{kind, 1e-2};
      const bool biased = kind == layout::NormKind::kLayerNorm;
      const at::Tensor x = at::randn({50, 3, width}, type) + 1;
      const at::Tensor weight = at::randn({width}, type);
      const at::Tensor sums = at::ones({2, width});
      return Tensors{Normalize(spec, x, weight, biased ? at::randn({width}, type) : at::Tensor()),
                     NormalizeBackward(spec, x, weight, at::randn_like(x), sums[0],
                                       biased ? sums[1] : at::Tensor()),
                     sums};
    });
  }
}

TEST(FormsTest, Rotary) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const RopeTable table = MakeRopeTable(20, {.channels = 2 * width});
    const at::Tensor x = at::randn({2, 17, 3, 2 * width}, type);
    return Tensors{ApplyRope(table, x, RopeDirection::kForward),
                   ApplyRope(table, x, RopeDirection::kBackward),
                   ApplyRope(table, x, RopeDirection::kForward, at::arange(34, at::kLong) % 7)};
  });
}

TEST(FormsTest, AttentionWithAndWithoutDropout) {
  for (const double rate : {0.0, 0.3}) {
    ExpectFormsAgree([rate](int64_t width, at::ScalarType type) {
      const int64_t length = std::min<int64_t>(width, 131);
      const QueryKeyValue inputs{at::randn({2, length, 4, 10}, type),
                                 at::randn({2, length, 2, 10}, type),
                                 at::randn({2, length, 2, 10}, type)};
      const AttentionOptions options{{rate, {9}, 1000}};
      const QueryKeyValue gradients =
          AttentionBackward(inputs, options, at::randn_like(inputs.query));
      return Tensors{Attention(inputs, options), gradients.query, gradients.key, gradients.value};
    });
  }
}

TEST(FormsTest, AttentionWithinDocumentsWithNarrowerValues) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const int64_t length = std::min<int64_t>(width, 200);
    const QueryKeyValue inputs{at::randn({2, length, 2, 10}, type),
                               at::randn({2, length, 2, 10}, type),
                               at::randn({2, length, 2, 7}, type)};
    // Documents of 9 tokens in one sample, and of 70 in the other.
    const at::Tensor places = at::arange(length, at::kLong);
    const AttentionOptions options{
        {0.3, {9}, 1000}, 0.8, at::cat({places - places % 9, places - places % 70})};
    const QueryKeyValue gradients =
        AttentionBackward(inputs, options, at::randn_like(inputs.value));
    return Tensors{Attention(inputs, options), gradients.query, gradients.key, gradients.value};
  });
}

// It is long enough for the plain form to take it in pieces, and threads share its one key head.
TEST(FormsTest, AttentionOverOneLongSample) {
  at::manual_seed(2);
  at::set_num_threads(3);
  constexpr int64_t kLength = 1100;
  const auto heads = [](int64_t count) { return at::randn({1, kLength, count, 4}); };
  const QueryKeyValue inputs{heads(8), heads(1), heads(1)};
  const at::Tensor gradient = heads(8);
  const at::Tensor places = at::arange(kLength, at::kLong);
  const AttentionOptions options{{0.3, {9}, 1000}, 1, places - places % 500};
  const auto run = [&] {
    const auto [query, key, value] = AttentionBackward(inputs, options, gradient);
    return Tensors{Attention(inputs, options), query, key, value};
  };
  const Tensors actual = run();
  const ScopedReferenceBackend plain;
  for (int i = 0; const at::Tensor& expected : run()) ExpectNear(actual[i++], expected);
}

TEST(FormsTest, AttentionsBackwardIsTheDerivativeUnderDropout) {
  at::manual_seed(1);
  const ScopedReferenceBackend plain;  // These are ATen calls, which autograd can differentiate.
  const auto leaf = [](int64_t heads) { return at::randn({2, 9, heads, 4}).requires_grad_(); };
  const QueryKeyValue inputs{leaf(4), leaf(2), leaf(2)};
  const AttentionOptions options{{0.4, {3}, 0}, 1.3};
  const at::Tensor gradient = at::randn({2, 9, 4, 4});
  Attention(inputs, options).backward(gradient);
  const QueryKeyValue by_hand = AttentionBackward(inputs, options, gradient);
  ExpectNear(by_hand.query, inputs.query.grad());
  ExpectNear(by_hand.key, inputs.key.grad());
  ExpectNear(by_hand.value, inputs.value.grad());
}

TEST(FormsTest, AttentionOnADevice) {
  const at::Device device = TestDevice();
  UseDevice(device);
  const at::Tensor places = at::arange(2 * 70, at::kLong) % 70;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const at::Tensor& first : {at::Tensor(), places - places % 9}) {
      const auto heads = [type](int64_t count) { return at::randn({2, 70, count, 64}, type); };
      const Tensors given = {heads(4), heads(2), heads(2), heads(4)};
      const auto run = [&](at::Device where) {
        const QueryKeyValue inputs{given[0].to(where), given[1].to(where), given[2].to(where)};
        const AttentionOptions options{{}, 0.8, first.defined() ? first.to(where) : first};
        const auto [query, key, value] = AttentionBackward(inputs, options, given[3].to(where));
        return Tensors{Attention(inputs, options), query, key, value};
      };
      const Tensors actual = run(device);
      const ScopedReferenceBackend plain;
      for (int i = 0; const at::Tensor& expected : run(at::kCPU)) {
        EXPECT_TRUE(actual[i].is_contiguous());
        ExpectNear(actual[i++], expected, type == at::kFloat ? 1e-4 : 0x1p-5);
      }
    }
  }
}

TEST(FormsTest, DropoutAndNormalValues) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor x = at::randn({70, width}, type);
    const at::Tensor normal = at::empty({width * 100}, type);
    FillNormal({4}, (int64_t{1} << 32) - width * 100, 0.5, normal);
    return Tensors{DropoutAdd({0.25, {1}, 40}, x, at::randn_like(x)),
                   DropoutAdd({0.25, {1}, 40}, x, {}), DropoutAdd({}, x, x), normal};
  });
}

TEST(FormsTest, DropoutHasItsRateAndDependsOnTheLogicalRow) {
  const at::Tensor ones = at::ones({400, 500});
  const at::Tensor whole = DropoutAdd({0.1, {2}, 0}, ones, {});
  EXPECT_NEAR((whole == 0).to(at::kFloat).mean().item<double>(), 0.1, 0.003);
  EXPECT_NEAR(whole.mean().item<double>(), 1, 0.003);
  EXPECT_TRUE(DropoutAdd({0.1, {2}, 300}, ones.narrow(0, 0, 100), {}).equal(whole.slice(0, 300)));
  for (const int64_t dimension : {0, 1}) {
    const at::Tensor both = (whole == 0) & (whole.roll(1, dimension) == 0);
    EXPECT_NEAR(both.to(at::kFloat).mean().item<double>(), 0.01, 0.001) << "neighbours correlate";
  }
}

TEST(FormsTest, NormalValuesHaveTheNormalMoments) {
  const at::Tensor values = at::empty({1'000'000});
  FillNormal({11}, 0, 1, values);
  EXPECT_NEAR(values.mean().item<double>(), 0, 0.004);
  EXPECT_NEAR(values.square().mean().item<double>(), 1, 0.006);
  EXPECT_NEAR(values.pow(4).mean().item<double>(), 3, 0.04);
  EXPECT_NEAR((values * values.roll(1)).mean().item<double>(), 0, 0.004);
}

TEST(FormsTest, CrossEntropy) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor logits = at::randn({70, width}, type) * 30;
    return Tensors{CrossEntropyInPlace(logits, at::randint(width, {70}, at::kLong), 0.5), logits};
  });
}

TEST(FormsTest, ASoftmaxKeepsEachTermsPrecisionAndEveryNaN) {
  const at::Tensor logits = at::linspace(-8, 0, 4001).unsqueeze(0);
  const at::Tensor expected = logits.to(at::kDouble).softmax(1).slice(1, 1);
  ForEachVectorTarget([&] {
    const at::Tensor gradient = logits.clone();
    CrossEntropyInPlace(gradient, at::zeros({1}, at::kLong), 1);
    EXPECT_TRUE(gradient.slice(1, 1).to(at::kDouble).allclose(expected, 2e-6, 0));
    for (const int64_t place : {0, 9, 4000}) {
      for (const float bad : {std::nanf(""), std::numeric_limits<float>::infinity()}) {
        const at::Tensor spoilt = logits.clone();
        spoilt[0][place] = bad;
        EXPECT_FALSE(LogSumExp(spoilt).isfinite().item<bool>());
      }
    }
  });
}

TEST(FormsTest, TopKAndCombine) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor rows = at::randn({160, width}, type);
    const at::Tensor row_of = at::randperm(160, at::kLong).view({40, 4});
    const at::Tensor weights = at::rand({40, 4});
    const CombineGradients back =
        CombineBackward(rows, row_of, weights, at::randn({40, width}, type));
    const at::Tensor tied_scores = at::randint(4, {40, width}, at::kFloat);
    return Tensors{Combine(rows, row_of, weights), Combine(rows, row_of, {}), back.rows,
                   back.weights, TopK(tied_scores, std::min<int64_t>(width, 5))};
  });
}

TEST(FormsTest, Sums) {
  ExpectFormsAgree([](int64_t width, at::ScalarType type) {
    const at::Tensor matrix = at::randn({128, width}, type);
    const at::Tensor columns = at::ones({width}, type);
    AddColumnSums(matrix, columns);
    const at::Tensor table = at::ones({9, width}, type);
    AddRowsAt(matrix, at::randint(8, {128}, at::kLong), table);
    const ExactSum squares = SumOfSquares(Tensors{matrix.flatten(), at::ones({256}, type)});
    SumInOrder(matrix.narrow(0, 0, 5).unbind(), matrix[2]);
    return Tensors{columns, table, at::tensor(squares.Value()), matrix};
  });
}

TEST(ExactSumTest, LosesNothingInAnyOrder) {
  ExactSum sum;
  sum.Add(0x1p30F);
  for (int i = 0; i < 1 << 20; ++i) sum.Add(0x1p-20F);
  EXPECT_EQ(sum.Value(), 0x1p30 + 1);
  ExactSum tiny;
  tiny.Add(std::numeric_limits<float>::denorm_min());
  tiny.Add(0);
  EXPECT_EQ(tiny.Value(), 0x1p-149);
  tiny.Add(-std::numeric_limits<float>::quiet_NaN());
  sum.AddWords(tiny.words());
  EXPECT_EQ(sum.Value(), std::numeric_limits<double>::infinity());
}

}  // namespace
}  // namespace ballast::kernels
