#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "tests/support/engine/ranks.h"
#include "tests/support/engine/simulated_device.h"
#include "tests/worker/trainer/kernels/compare_backends.h"
#include "worker/trainer/base/device.h"
#include "worker/trainer/kernels/cuda/device.h"
#include "worker/trainer/selftest/cases.h"

namespace ballast::kernels {
namespace {

using selftest::KernelCase;
using selftest::Trial;
using simulated::ThreadOrder;

class BackendsTest : public testing::TestWithParam<KernelCase> {
 protected:
  void TearDown() override { base::UseDevice(at::kCPU); }
};

TEST_P(BackendsTest, TheCpusAgreesWithTheReferenceOnEachVectorTarget) {
  at::set_num_threads(3);
  for (const Trial& trial : selftest::TrialsOn(at::kCPU)) {
    SCOPED_TRACE(trial.Text());
    const KernelResults expected = ReferenceResults(GetParam(), trial);
    ForEachVectorTarget([&] { ExpectResultsAgree(GetParam().run(trial), expected); });
  }
}

// On a real GPU, the three runs are alike.
TEST_P(BackendsTest, TheGpusAgreesWithTheReferenceWithItsThreadsInEitherOrder) {
  at::set_num_threads(1);
  const at::Device device = TestDevice();
  base::UseDevice(device);
  for (const Trial& trial : selftest::TrialsOn(device)) {
    SCOPED_TRACE(trial.Text());
    const KernelResults expected = ReferenceResults(GetParam(), trial);
    const KernelResults ascending = GetParam().run(trial);
    ExpectResultsAgree(ascending, expected);
    {
      const ScopedReferenceBackend reference;
      ExpectResultsAgree(GetParam().run(trial), expected);
    }
    if (device.is_cuda()) continue;
    const simulated::ScopedGpu reversed(90, ThreadOrder::kDescending);
    for (size_t i = 0; const selftest::KernelResult& result : GetParam().run(trial)) {
      EXPECT_TRUE(result.value.cpu().equal(ascending[i++].value.cpu())) << "result " << i - 1;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachKernel, BackendsTest, testing::ValuesIn(selftest::kKernelCases),
                         [](const auto& each) {
                           std::string name(each.param.name);
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

// Returns the operators and kernels that the cases launch on a simulated GPU, each at one width.
std::set<std::string> LaunchedByTheCases(int compute_capability) {
  const simulated::ScopedGpu gpu(compute_capability, ThreadOrder::kAscending);
  const auto before = simulated::CountsSoFar().by_operator;
  for (const KernelCase& kernel_case : selftest::kKernelCases) {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      SCOPED_TRACE(kernel_case.name);
      const Trial trial{128, type, simulated::Device()};
      ExpectResultsAgree(kernel_case.run(trial), ReferenceResults(kernel_case, trial));
    }
  }
  std::set<std::string> launched;
  for (const auto& [name, count] : simulated::CountsSoFar().by_operator) {
    if (!before.contains(name) || before.at(name) < count) launched.insert(name);
  }
  return launched;
}

TEST(KernelCasesTest, CoverEveryKernelAndEachGpusOperators) {
  using testing::Contains;
  if (TestDevice().is_cuda()) GTEST_SKIP() << "Only the simulated device counts launches.";
  const std::set<std::string> on_h100 = LaunchedByTheCases(90);
  for (size_t index = 0; index < std::variant_size_v<cuda::Kernel>; ++index)
    EXPECT_THAT(on_h100, Contains("kernel " + std::to_string(index)));
  EXPECT_THAT(on_h100,
              testing::IsSupersetOf({"aten::_grouped_mm",
                                     "aten::_scaled_dot_product_cudnn_attention_backward",
                                     "aten::_flash_attention_backward",
                                     "aten::_scaled_dot_product_efficient_attention_backward"}));
  for (const int other : {80, 120})
    EXPECT_THAT(LaunchedByTheCases(other), testing::Not(Contains("aten::_grouped_mm")));
}

TEST(KernelCasesTest, AComparisonNoticesAWrongValueANanAndAnotherType) {
  const at::Tensor right = TestValues(1, {5});
  EXPECT_EQ(selftest::Compare({{right}}, {{right}}).error, 0);
  for (const at::Tensor& wrong :
       {right * 1.0001, right / 0 * 0, right.to(at::kBFloat16), right.slice(0, 1)}) {
    const selftest::Disagreement worst = selftest::Compare({{right}, {wrong}}, {{right}, {right}});
    EXPECT_GT(worst.error, 1);
    EXPECT_EQ(worst.result, 1);
  }
}

}  // namespace

}  // namespace ballast::kernels
