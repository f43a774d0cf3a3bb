#include <tuple>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/cross_entropy.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/kernels/random.h"
#include "worker/trainer/kernels/rope.h"
#include "worker/trainer/kernels/sums.h"
#include "worker/trainer/selftest/cases.h"
#include "worker/trainer/selftest/test_values.h"

namespace ballast::selftest {

KernelResults ActivationCase(const Trial& trial) {
  using layout::Activation;
  const int64_t width = trial.width;
  KernelResults results;
  for (const layout::ActivationSpec spec :
       {layout::ActivationSpec{Activation::kGelu},
        {Activation::kGeluTanh},
        {Activation::kSquaredRelu},
        {Activation::kSwiglu},
        {Activation::kGeglu},
        {Activation::kGegluTanh},
        {.kind = Activation::kQuickGeglu, .clamp = 2, .offset = 1}}) {
    const Activation kind = spec.kind;
    const at::Tensor moderate =
        TestValues(1, {67, width * layout::InputsPerOutput(kind)}, trial.type) * 3;
    const at::Tensor gradient = TestValues(2, {67, width}, trial.type);
    for (const at::Tensor& x : {moderate, moderate * 500}) {
      // The output is x gate(x), and its slope is gate(x) + x gate'(x), whose second term vanishes
      // for large x.
      at::Tensor forward = Magnitude(x.narrow(1, 0, width));
      at::Tensor backward = Magnitude(gradient) * (1 + forward.clamp_max(8));
      if (kind == Activation::kSquaredRelu) {
        backward = Magnitude(gradient) * forward * 2;
        forward = forward.square();
      } else if (layout::InputsPerOutput(kind) == 2) {
        const at::Tensor values = Magnitude(x.narrow(1, width, width)) + spec.offset;
        backward = at::cat({backward * values, Magnitude(gradient) * forward}, 1);
        forward = forward * values;
      }
      const at::Tensor input = trial.On(x);
      results.push_back({kernels::Activate(spec, input), forward});
      kernels::ActivateBackwardInPlace(spec, input, trial.On(gradient));
      results.push_back({input, backward});
    }
    results.push_back({kernels::Activate(spec, trial.On(moderate.narrow(0, 0, 0)))});
  }
  return results;
}

KernelResults CrossEntropyCase(const Trial& trial) {
  KernelResults results;
  // The wide rows are longer than a GPU's largest block takes at once.
  for (const auto& [rows, width] :
       {std::pair<int64_t, int64_t>{70, trial.width}, {2, 17 * trial.width}}) {
    const at::Tensor values = TestValues(1, {rows, width}, trial.type) * 30;
    // A loss is the difference of the log-sum-exp and a logit, each up to the largest logit in
    // size. One rounding of the log-sum-exp, of the 32 allowed, changes a probability by the same
    // amount.
    const at::Tensor largest = Magnitude(values).amax(1);
    results.push_back({kernels::LogSumExp(trial.On(values)), 1 + largest});
    for (const bool is_split : {false, true}) {
      const at::Tensor logits = trial.On(values);
      const at::Tensor others = is_split ? TestValues(3, {rows}) * 30 : at::Tensor();
      const at::Tensor size = is_split ? largest.maximum(Magnitude(others)) : largest;
      const at::Tensor labels =
          TestIndices(2, {rows}, is_split ? 3 * width : width) - (is_split ? width : 0);
      results.push_back(
          {kernels::CrossEntropyInPlace(logits, trial.On(labels), 0.5, trial.On(others)),
           1 + size});
      results.push_back({logits, 0.5 * (1 + size.unsqueeze(1) / 32)});
    }
  }
  return results;
}

KernelResults DropoutCase(const Trial& trial) {
  const at::Tensor x = trial.On(TestValues(1, {70, trial.width}, trial.type));
  const at::Tensor residual = trial.On(TestValues(2, {70, trial.width}, trial.type));
  const at::Tensor kept = Magnitude(x) / 0.75;
  const at::Tensor normal = at::empty({trial.width * 100}, trial.type);
  kernels::FillNormal({4}, (int64_t{1} << 32) - normal.numel(), 0.5, normal);
  // A normal value is a cosine times a radius of less than six standard deviations.
  return {{kernels::DropoutAdd({0.25, {1}, 40}, x, residual), kept + Magnitude(residual)},
          {kernels::DropoutAdd({0.25, {1}, 40}, x, {}), kept},
          {kernels::DropoutAdd({}, x, x)},
          {normal, at::full({}, 6 * 0.5)}};
}

KernelResults NormCase(const Trial& trial) {
  KernelResults results;
  for (const layout::NormKind kind : {layout::NormKind::kLayerNorm, layout::NormKind::kRmsNorm}) {
    const kernels::NormSpec spec{kind, 1e-2};
    const bool centered = spec.centered();
    const at::Tensor x = TestValues(1, {25, 3, trial.width}, trial.type) + 1;
    const at::Tensor weight = trial.On(TestValues(2, {trial.width}, trial.type));
    const at::Tensor bias =
        centered ? trial.On(TestValues(3, {trial.width}, trial.type)) : at::Tensor();
    const at::Tensor gradient = trial.On(TestValues(4, x.sizes(), trial.type));
    const at::Tensor sums = trial.On(at::ones({2, trial.width}));

    const auto shift = [centered](const at::Tensor& rows) {
      return rows.to(at::kDouble).mean(2, true) * (centered ? 1 : 0);
    };
    const at::Tensor factor = ((x - shift(x)).square().mean(2, true) + spec.epsilon).rsqrt();
    const at::Tensor unit = (Magnitude(x) + shift(Magnitude(x))) * factor;
    const at::Tensor scaled = unit * Magnitude(weight);
    const at::Tensor weighted = Magnitude(gradient) * Magnitude(weight);
    results.push_back({kernels::Normalize(spec, trial.On(x), weight, bias),
                       centered ? scaled + Magnitude(bias) : scaled});
    results.push_back(
        {kernels::NormalizeBackward(spec, trial.On(x), weight, gradient, sums[0],
                                    centered ? sums[1] : at::Tensor()),
         (weighted + unit * (weighted * unit).mean(2, true) + shift(weighted)) * factor});
    results.push_back({sums[0], 1 + (Magnitude(gradient) * unit).flatten(0, 1).sum(0)});
    results.push_back({sums[1], 1 + Magnitude(gradient).flatten(0, 1).sum(0)});
  }
  return results;
}

KernelResults RopeCase(const Trial& trial) {
  using kernels::RopeDirection;
  const kernels::RopeTable table{trial.On(TestValues(1, {20, trial.width}).clamp(-1, 1)),
                                 trial.On(TestValues(2, {20, trial.width}).clamp(-1, 1))};
  const at::Tensor x = trial.On(TestValues(3, {2, 17, 3, 2 * trial.width}, trial.type));
  const at::Tensor pairs = Magnitude(x) + Magnitude(x).roll(trial.width, 3);
  return {{kernels::ApplyRope(table, x, RopeDirection::kForward), pairs},
          {kernels::ApplyRope(table, x, RopeDirection::kBackward), pairs},
          {kernels::ApplyRope(table, x, RopeDirection::kForward,
                              trial.On(at::arange(34, at::kLong) % 7)),
           pairs}};
}

KernelResults SumsCase(const Trial& trial) {
  const int64_t width = trial.width;
  const at::Tensor matrix = trial.On(TestValues(1, {128, width}, trial.type));
  const at::Tensor terms = Magnitude(matrix);
  const at::Tensor columns = trial.On(at::ones({width}, trial.type));
  kernels::AddColumnSums(matrix, columns);
  const at::Tensor indices = TestIndices(2, {128}, 8);
  const at::Tensor table = trial.On(at::ones({9, width}, trial.type));
  kernels::AddRowsAt(matrix, trial.On(indices), table);
  const at::Tensor squares =
      kernels::SumOfSquares(std::array{matrix.flatten(), trial.On(at::ones({256}, trial.type))});
  kernels::SumInOrder(matrix.narrow(0, 0, 5).unbind(), matrix[2]);
  const at::Tensor in_order = at::zeros_like(terms);  // The other rows must not change.
  in_order[2].copy_(terms.narrow(0, 0, 5).sum(0));
  return {{columns, 1 + terms.sum(0)},
          {table, at::ones({9, width}, at::kDouble).index_add(0, indices, terms)},
          {at::tensor(kernels::ReadExactSum(squares).Value())},
          {matrix, in_order}};
}

// One call updates a tensor of each format of moments. In bf16, every other one has residuals.
KernelResults AdamWCase(const Trial& trial) {
  using layout::StateFormat;
  const int64_t count = 9 * trial.width;
  const at::Tensor masters = TestValues(1, {count});
  const at::Tensor gradient = TestValues(2, {count}, trial.type);
  std::vector<kernels::AdamWTensors> all;
  for (const StateFormat format : {StateFormat::kFp32, StateFormat::kBf16, StateFormat::kFp8}) {
    kernels::MasterWeights weights{.weight = trial.On(masters.to(trial.type))};
    if (trial.type == at::kBFloat16) {
      all.size() % 2 == 0 ? weights.residual = trial.On(at::empty({count}, at::kShort))
                          : weights.master = trial.On(masters);
      weights.Write(trial.On(masters));
    }
    all.push_back({weights,
                   trial.On(gradient),
                   kernels::StateTensor::Zeros(format, count, true, trial.device),
                   kernels::StateTensor::Zeros(format, count, false, trial.device),
                   trial.On(masters),
                   all.empty(),
                   {all.size()},
                   256});
  }
  kernels::AdamW(
      all, {.learning_rate = 0.01, .weight_decay = 0.1, .gradient_scale = 0.5, .ema_decay = 0.3});
  KernelResults results;
  for (const kernels::AdamWTensors& own : all) {
    results.push_back({own.weights.Read(), Magnitude(masters) + 0.01});
    results.push_back({own.ema, Magnitude(masters) + 0.01});
    for (const kernels::StateTensor& moment : {own.first_moment, own.second_moment}) {
      // A value that differs in its last bit may be rounded to the next level.
      const double level = moment.format() == StateFormat::kFp8 ? 0.25 : 0x1p-7;
      results.push_back(
          {moment.Read(), {}, moment.format() == StateFormat::kFp32 ? kBackendTolerance : level});
    }
  }
  return results;
}

}  // namespace ballast::selftest
