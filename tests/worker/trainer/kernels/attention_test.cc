#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <gtest/gtest.h>

#include "tests/worker/trainer/kernels/compare_backends.h"
#include "worker/trainer/kernels/cpu/matmul.h"
#include "worker/trainer/selftest/attention_cases.h"

namespace ballast::kernels {
namespace {

using selftest::AttentionResults;

// The CPU's masks are the reference's, which the cases of backends_test.cc cannot ask of a GPU.
TEST(AttentionKernelTest, TheCpuDropsWhatTheReferenceDoes) {
  const cpu::Bf16Matmul fastest = cpu::CurrentBf16Matmul();
  at::set_num_threads(3);
  for (const selftest::Trial& trial : selftest::TrialsOn(at::kCPU)) {
    SCOPED_TRACE(trial.Text());
    const int64_t length = std::min<int64_t>(trial.width, 200);
    const auto heads = [&](uint64_t seed, int64_t count, int64_t head_dim) {
      return TestValues(seed, {2, length, count, head_dim}, trial.type);
    };
    const at::Tensor positions = at::arange(length, at::kLong);
    for (const at::Tensor& first_key :
         {at::Tensor(), at::stack({positions - positions % 9, positions - positions % 71})}) {
      const auto run = [&] {
        return AttentionResults(at::kCPU, {heads(1, 4, 11), heads(2, 2, 11), heads(3, 2, 7)},
                                heads(4, 4, 7), {0.3, {9}, 1000}, 0.8, first_key);
      };
      const KernelResults expected = OnReferenceBackend(run);
      for (const cpu::Bf16Matmul method : {cpu::Bf16Matmul::kWidened, cpu::Bf16Matmul::kPaired}) {
        cpu::SetBf16Matmul(method);
        ForEachVectorTarget([&] { ExpectResultsAgree(run(), expected); });
      }
    }
  }
  cpu::SetBf16Matmul(fastest);
}

// The reference takes this sample in several blocks, and the CPU's threads share its one key head.
TEST(AttentionKernelTest, BackendsAgreeOverOneLongSample) {
  at::set_num_threads(3);
  constexpr int64_t kLength = 1100;
  const at::Tensor positions = at::arange(kLength, at::kLong).unsqueeze(0);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const auto heads = [type](uint64_t seed, int64_t count) {
      return TestValues(seed, {1, kLength, count, 4}, type);
    };
    const auto run = [&] {
      return AttentionResults(at::kCPU, {heads(1, 8), heads(2, 1), heads(3, 1)}, heads(4, 8),
                              {0.3, {9}, 1000}, 1, positions - positions % 500);
    };
    ExpectResultsAgree(run(), OnReferenceBackend(run));
  }
}

TEST(AttentionKernelTest, TheBackwardPassIsTheDerivativeUnderDropout) {
  const ScopedReferenceBackend reference;  // Autograd can differentiate its ATen calls.
  const auto leaf = [](uint64_t seed, int64_t heads) {
    return TestValues(seed, {2, 9, heads, 4}).requires_grad_();
  };
  const QueryKeyValue inputs{leaf(1, 4), leaf(2, 2), leaf(3, 2)};
  const at::Tensor gradient = TestValues(4, {2, 9, 4, 4});
  const KernelResults by_hand = AttentionResults(at::kCPU, inputs, gradient, {0.4, {3}, 0}, 1.3);
  by_hand[0].value.backward(gradient);
  ExpectResultsAgree({by_hand[1], by_hand[2], by_hand[3]},
                     {{inputs.query.grad()}, {inputs.key.grad()}, {inputs.value.grad()}});
}

}  // namespace

}  // namespace ballast::kernels
