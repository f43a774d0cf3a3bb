#include "worker/trainer/kernels/attention.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/engine/kernel_checks.h"
#include "tests/support/engine/ranks.h"
#include "tests/worker/trainer/kernels/compare_backends.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/backend.h"

namespace ballast::kernels {
namespace {

// The exponential turns a score's absolute error into a relative one, which is several times that
// of a sum.
constexpr double kAttentionTolerance = 4 * kBackendTolerance;

// Returns the output, and then the gradients of the query, the key and the value.
KernelResults AttendOn(at::Device device, const QueryKeyValue& inputs,
                       const AttentionOptions& options, const at::Tensor& output_gradient) {
  const QueryKeyValue moved{inputs.query.to(device), inputs.key.to(device),
                            inputs.value.to(device)};
  AttentionOptions moved_options = options;
  if (options.first_key.defined()) moved_options.first_key = options.first_key.to(device);
  const QueryKeyValue gradients =
      AttentionBackward(moved, moved_options, output_gradient.to(device));

  // The magnitudes are [batch, heads, sequence, ...], and count every weight as kept by dropout.
  const AttentionSizes sizes(inputs, options.scale_factor);
  const auto by_head = [&](const at::Tensor& heads) {
    return heads.detach()
        .to(at::kFloat)
        .repeat_interleave(sizes.heads / heads.size(2), 2)
        .transpose(1, 2);
  };
  const auto by_key_head = [&](const at::Tensor& heads) {
    return heads.unflatten(1, {-1, sizes.group}).sum(2).transpose(1, 2);
  };
  const at::Tensor q = by_head(inputs.query);
  const at::Tensor k = by_head(inputs.key);
  const at::Tensor v = by_head(inputs.value).abs();
  const at::Tensor d_output = by_head(output_gradient).abs();
  const at::Tensor softmax =
      (q.matmul(k.mT()) * sizes.scale)
          .masked_fill(AttentionMask(inputs, options, {0, sizes.sequence}), -1e30)
          .softmax(3);
  const at::Tensor weights = softmax / (1 - options.dropout.rate);
  const at::Tensor weighted = d_output.matmul(v.mT()) * weights;
  const at::Tensor d_scores = (weighted + softmax * weighted.sum(3, true)) * sizes.scale;
  return {{Attention(moved, moved_options), weights.matmul(v).transpose(1, 2)},
          {gradients.query, d_scores.matmul(k.abs()).transpose(1, 2)},
          {gradients.key, by_key_head(d_scores.mT().matmul(q.abs()))},
          {gradients.value, by_key_head(weights.mT().matmul(d_output))}};
}

TEST(AttentionKernelTest, BackendsAgreeWithAndWithoutDropout) {
  for (const double rate : {0.0, 0.3}) {
    const auto run = [rate](int64_t width, at::ScalarType type) {
      const auto heads = [&](uint64_t seed, int64_t count) {
        return TestValues(seed, {2, std::min<int64_t>(width, 131), count, 10}, type);
      };
      return AttendOn(at::kCPU, {heads(1, 4), heads(2, 2), heads(3, 2)}, {{rate, {9}, 1000}},
                      heads(4, 4));
    };
    ExpectBackendsAgree(run, kAttentionTolerance);
  }
}

TEST(AttentionKernelTest, BackendsAgreeWithinDocumentsWithNarrowerValues) {
  const auto run = [](int64_t width, at::ScalarType type) {
    const int64_t length = std::min<int64_t>(width, 200);
    const auto heads = [&](uint64_t seed, int64_t head_dim) {
      return TestValues(seed, {2, length, 2, head_dim}, type);
    };
    // The documents have 9 tokens in one sample, and 70 in the other.
    const at::Tensor positions = at::arange(length, at::kLong);
    const AttentionOptions options{
        {0.3, {9}, 1000}, 0.8, at::cat({positions - positions % 9, positions - positions % 70})};
    return AttendOn(at::kCPU, {heads(1, 10), heads(2, 10), heads(3, 7)}, options, heads(4, 7));
  };
  ExpectBackendsAgree(run, kAttentionTolerance);
}

// The reference takes this sample in several blocks, and the CPU's threads share its one key head.
TEST(AttentionKernelTest, BackendsAgreeOverOneLongSample) {
  at::set_num_threads(3);
  constexpr int64_t kLength = 1100;
  const auto heads = [](uint64_t seed, int64_t count) {
    return TestValues(seed, {1, kLength, count, 4});
  };
  const at::Tensor positions = at::arange(kLength, at::kLong);
  const auto run = [&] {
    return AttendOn(at::kCPU, {heads(1, 8), heads(2, 1), heads(3, 1)},
                    {{0.3, {9}, 1000}, 1, positions - positions % 500}, heads(4, 8));
  };
  ExpectResultsAgree(run(), OnReferenceBackend(run), kAttentionTolerance);
}

TEST(AttentionKernelTest, TheBackwardPassIsTheDerivativeUnderDropout) {
  const ScopedReferenceBackend reference;  // Autograd can differentiate its ATen calls.
  const auto leaf = [](uint64_t seed, int64_t heads) {
    return TestValues(seed, {2, 9, heads, 4}).requires_grad_();
  };
  const QueryKeyValue inputs{leaf(1, 4), leaf(2, 2), leaf(3, 2)};
  const at::Tensor gradient = TestValues(4, {2, 9, 4, 4});
  const KernelResults by_hand = AttendOn(at::kCPU, inputs, {{0.4, {3}, 0}, 1.3}, gradient);
  by_hand[0].value.backward(gradient);
  ExpectResultsAgree({{inputs.query.grad()}, {inputs.key.grad()}, {inputs.value.grad()}},
                     {by_hand[1], by_hand[2], by_hand[3]});
}

TEST(AttentionKernelTest, TheCudaBackendAgreesWithTheReference) {
  const at::Device device = TestDevice();
  base::UseDevice(device);
  const at::Tensor positions = at::arange(2 * 70, at::kLong) % 70;
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    for (const at::Tensor& first_key : {at::Tensor(), positions - positions % 9}) {
      const auto heads = [type](uint64_t seed, int64_t count) {
        return TestValues(seed, {2, 70, count, 64}, type);
      };
      const auto run = [&](at::Device where) {
        return AttendOn(where, {heads(1, 4), heads(2, 2), heads(3, 2)}, {{}, 0.8, first_key},
                        heads(4, 4));
      };
      const KernelResults actual = run(device);
      for (const KernelResult& result : actual) EXPECT_TRUE(result.value.is_contiguous());
      // In bf16, a fused kernel rounds the weights, and each query head's term of a gradient.
      ExpectResultsAgree(actual, OnReferenceBackend([&] { return run(at::kCPU); }),
                         type == at::kFloat ? 4 * kAttentionTolerance : 2 * UnitRoundoff(type));
    }
  }
}

}  // namespace
}  // namespace ballast::kernels
