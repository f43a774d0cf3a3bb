#include <ATen/TensorOperators.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "worker/trainer/kernels/grouped_matmul.h"
#include "worker/trainer/kernels/matmul.h"
#include "worker/trainer/kernels/permute.h"
#include "worker/trainer/kernels/top_k.h"
#include "worker/trainer/selftest/cases.h"
#include "worker/trainer/selftest/test_values.h"

namespace ballast::selftest {
namespace {

// A library may round a matmul of bf16 matrices to bf16 before it adds that to its output.
double MatmulTolerance(const Trial& trial) {
  return std::max(kBackendTolerance, 2 * UnitRoundoff(trial.type));
}

}  // namespace

KernelResults RoutingCase(const Trial& trial) {
  const at::Tensor tied_scores = TestIndices(1, {40, trial.width}, 4).to(at::kFloat) - 2;
  // Some keys lie outside the groups on either side, and the odd groups are empty.
  const at::Tensor keys = TestIndices(2, {trial.width, 5}, 7) * 2 - 2;
  const kernels::Permutation sorted = kernels::SortByGroup(trial.On(keys), 9);
  const kernels::Permutation none = kernels::SortByGroup(trial.On(keys.narrow(0, 0, 0)), 9);
  return {{kernels::TopK(trial.On(tied_scores), std::min<int64_t>(trial.width, 5))},
          {sorted.row_of},
          {sorted.groups.ends()},
          {none.row_of},
          {none.groups.ends()}};
}

KernelResults PermuteCase(const Trial& trial) {
  const int64_t width = trial.width;
  // Ten pairs have no row. The rows are some columns of a wider matrix.
  const at::Tensor order =
      (TestValues(2, {160}).argsort(/*stable=*/true, 0, /*descending=*/false) - 10)
          .clamp_min(-1)
          .view({40, 4});
  const at::Tensor row_of = trial.On(order);
  const at::Tensor rows = trial.On(TestValues(1, {150, width + 8}, trial.type)).narrow(1, 0, width);
  const at::Tensor tokens = trial.On(TestValues(4, {40, width}, trial.type));
  const at::Tensor chosen = Magnitude(rows).index({order});  // [tokens, top_k, width]
  KernelResults results = {
      {kernels::RowDots(rows, row_of, tokens), (chosen * Magnitude(tokens).unsqueeze(1)).sum(2)}};
  for (const at::Tensor& weights : {TestValues(3, {40, 4}).abs(), at::Tensor()}) {
    const at::Tensor combined = trial.On(at::ones({40, width}, trial.type));
    kernels::Combine(rows, row_of, trial.On(weights), combined);
    results.push_back(
        {combined, (weights.defined() ? chosen * weights.unsqueeze(2) : chosen).sum(1)});
    const at::Tensor permuted = trial.On(at::ones({150, width + 3}, trial.type));
    kernels::Permute(tokens, row_of, trial.On(weights), permuted.narrow(1, 1, width));
    results.push_back({permuted});
  }
  return results;
}

KernelResults MatmulCase(const Trial& trial) {
  const at::Tensor inputs = trial.On(TestValues(1, {70, trial.width}, trial.type));
  const at::Tensor weight = trial.On(TestValues(2, {40, trial.width}, trial.type));
  const at::Tensor gradient = trial.On(TestValues(3, {70, 40}, trial.type));
  const at::Tensor total = trial.On(at::ones({40, trial.width}));
  kernels::Matmul(gradient.t(), inputs, total, kernels::Into::kAdd);
  const double tolerance = MatmulTolerance(trial);
  const at::Tensor forward = Magnitude(inputs).mm(Magnitude(weight).t());
  return {
      {kernels::Matmul(inputs, weight.t(), trial.type), forward},
      {kernels::Matmul(inputs, weight.t(), at::kFloat), forward, tolerance},
      {kernels::Matmul(gradient, weight, trial.type), Magnitude(gradient).mm(Magnitude(weight))},
      {total, 1 + Magnitude(gradient).t().mm(Magnitude(inputs)), tolerance}};
}

// The groups have odd sizes, the first, a middle one and the last are empty, and rows follow them.
// As in the flat buffers, the weights of one group do not end where the next one's begin.
KernelResults GroupedMatmulCase(const Trial& trial) {
  constexpr int64_t kOutputs = 24;
  constexpr int kRows = 150;
  const int64_t width = trial.width;
  const kernels::RowGroups groups(trial.On(at::tensor({0, 3, 3, 20, kRows, kRows}, at::kInt)));
  const auto stacked = [&](const at::Tensor& flat) {
    return trial.On(flat).narrow(1, 0, kOutputs * width).unflatten(1, {kOutputs, width});
  };
  const at::Tensor weights =
      stacked(TestValues(1, {groups.size(), kOutputs * width + 128}, trial.type));
  const at::Tensor totals = stacked(at::ones({groups.size(), kOutputs * width + 128}));
  const at::Tensor inputs = trial.On(TestValues(2, {kRows + 5, width}, trial.type));
  const at::Tensor gradient = trial.On(TestValues(3, {kRows + 5, kOutputs}, trial.type));
  kernels::AddGroupedWeightGradient(gradient, inputs, groups, totals);

  const at::Tensor largest = Magnitude(weights).amax(0);
  const auto grouped = [](const at::Tensor& rows) { return rows.narrow(0, 0, kRows); };
  const at::Tensor summed = at::ones(totals.sizes(), at::kDouble);
  for (int64_t group = 0; group < groups.size(); ++group) {
    const auto own = [&](const at::Tensor& rows) {
      return Magnitude(rows).slice(0, groups[group].begin, groups[group].end);
    };
    summed[group].addmm_(own(gradient).t(), own(inputs));
  }
  return {{grouped(kernels::GroupedMatmul(inputs, weights.mT(), groups)),
           grouped(Magnitude(inputs)).mm(largest.t())},
          {grouped(kernels::GroupedMatmul(gradient, weights, groups)),
           grouped(Magnitude(gradient)).mm(largest)},
          {totals, summed, MatmulTolerance(trial)}};
}

}  // namespace ballast::selftest
