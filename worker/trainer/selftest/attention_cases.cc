#include "worker/trainer/selftest/attention_cases.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/selftest/cases.h"
#include "worker/trainer/selftest/test_values.h"

namespace ballast::selftest {
namespace {

// The exponential turns a score's absolute error into a relative one, which is several times that
// of a sum. In bf16, a fused kernel rounds the weights, the output that its backward pass reads,
// and each query head's term of a gradient.
double AttentionTolerance(at::ScalarType type) {
  return type == at::kFloat ? 16 * kBackendTolerance : 2 * UnitRoundoff(type);
}

// Two samples, whose length is the trial's width up to 256.
at::Tensor Heads(const Trial& trial, uint64_t seed, int64_t count, int64_t head_dim) {
  return TestValues(seed, {2, std::min<int64_t>(trial.width, 256), count, head_dim}, trial.type);
}

// The documents have 9 tokens in one sample, and 70 in the other.
at::Tensor FirstKeys(int64_t length) {
  const at::Tensor positions = at::arange(length, at::kLong);
  return at::stack({positions - positions % 9, positions - positions % 70});
}

}  // namespace

KernelResults AttentionResults(at::Device device, const kernels::QueryKeyValue& inputs,
                               const at::Tensor& output_gradient, const kernels::Dropout& dropout,
                               double scale_factor, const at::Tensor& first_key,
                               kernels::AttentionOptions others) {
  const auto options_on = [&](at::Device where) {
    return kernels::AttentionOptions{
        dropout,
        scale_factor,
        first_key.defined() ? kernels::DocumentsOf(first_key, where) : kernels::Documents(),
        others.window,
        others.score_cap,
        others.sinks.defined() ? others.sinks.to(where) : others.sinks};
  };
  const kernels::QueryKeyValue moved{inputs.query.to(device), inputs.key.to(device),
                                     inputs.value.to(device)};
  const kernels::AttentionOptions options = options_on(device);
  const kernels::Attended forward = kernels::Attention(moved, options);
  const kernels::AttentionGradients gradients =
      kernels::AttentionBackward(moved, options, forward, output_gradient.to(device));

  // The magnitudes are [batch, heads, sequence, ...], and count every weight as kept by dropout.
  const kernels::AttentionSizes sizes(inputs, scale_factor);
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
  const at::Tensor scores = q.matmul(k.mT()) * sizes.scale;
  const double cap = others.score_cap;
  const at::Tensor softmax =
      (cap > 0 ? (scores / cap).tanh() * cap : scores)
          .masked_fill(kernels::AttentionMask(inputs, options_on(at::kCPU),
                                              {sizes.first_query, sizes.sequence}),
                       -1e30)
          .softmax(3);
  const at::Tensor weights = softmax / (1 - dropout.rate);
  const at::Tensor weighted = d_output.matmul(v.mT()) * weights;
  const at::Tensor d_scores = (weighted + softmax * weighted.sum(3, true)) * sizes.scale;
  const double tolerance = AttentionTolerance(inputs.query.scalar_type());
  KernelResults results = {
      {forward.output, weights.matmul(v).transpose(1, 2), tolerance},
      {gradients.query, d_scores.matmul(k.abs()).transpose(1, 2), tolerance},
      {gradients.key, by_key_head(d_scores.mT().matmul(q.abs())), tolerance},
      {gradients.value, by_key_head(weights.mT().matmul(d_output)), tolerance}};
  if (others.sinks.defined())
    results.push_back({gradients.sinks, weighted.sum(3).transpose(1, 2), tolerance});
  return results;
}

KernelResults AttentionCase(const Trial& trial) {
  const int64_t dim = trial.width == 128 ? 128 : 64;
  return AttentionResults(
      trial.device, {Heads(trial, 1, 4, dim), Heads(trial, 2, 2, dim), Heads(trial, 3, 2, dim)},
      Heads(trial, 4, 4, dim), {}, 0.8);
}

KernelResults DocumentsCase(const Trial& trial) {
  const at::Tensor query = Heads(trial, 1, 4, 10);
  return AttentionResults(trial.device, {query, Heads(trial, 2, 2, 10), Heads(trial, 3, 2, 7)},
                          Heads(trial, 4, 4, 7), {}, 1, FirstKeys(query.size(1)));
}

// Each of a GPU's operators gets sinks, with and without a window and documents.
KernelResults WindowsAndSinksCase(const Trial& trial) {
  const kernels::QueryKeyValue inputs{Heads(trial, 1, 4, 64), Heads(trial, 2, 2, 64),
                                      Heads(trial, 3, 2, 64)};
  const at::Tensor sinks = TestValues(5, {4}, at::kFloat) * 3;
  KernelResults results;
  const auto add = [&](const at::Tensor& first_key, const kernels::AttentionOptions& others) {
    std::ranges::move(
        AttentionResults(trial.device, inputs, Heads(trial, 4, 4, 64), {}, 1, first_key, others),
        std::back_inserter(results));
  };
  add({}, {.sinks = sinks});
  add({}, {.window = 5});
  add(FirstKeys(inputs.query.size(1)), {.window = 66, .sinks = sinks});
  add({}, {.window = 20, .score_cap = 0.7, .sinks = sinks});
  return results;
}

// Context parallelism takes a chunk of one sample's queries against all keys up to its end.
KernelResults LaterQueriesCase(const Trial& trial) {
  const auto last = [](const at::Tensor& heads) {
    return heads.slice(0, 1).slice(1, heads.size(1) * 2 / 3).contiguous();
  };
  const kernels::QueryKeyValue inputs{last(Heads(trial, 1, 4, 64)),
                                      Heads(trial, 2, 2, 64).slice(0, 1),
                                      Heads(trial, 3, 2, 64).slice(0, 1)};
  const at::Tensor first_keys = FirstKeys(inputs.key.size(1));
  KernelResults results;
  const auto add = [&](const at::Tensor& first_key, const kernels::AttentionOptions& others) {
    std::ranges::move(AttentionResults(trial.device, inputs, last(Heads(trial, 4, 4, 64)), {}, 1,
                                       first_key, others),
                      std::back_inserter(results));
  };
  add({}, {});
  add({}, {.window = 5, .sinks = TestValues(5, {4}, at::kFloat)});
  add(first_keys.slice(0, 0, 1), {.sinks = TestValues(5, {4}, at::kFloat)});
  add(first_keys.slice(0, 1), {.window = 66});
  return results;
}

// These are the heads of DeepSeek-V3.
KernelResults LatentAttentionCase(const Trial& trial) {
  return AttentionResults(
      trial.device, {Heads(trial, 1, 2, 192), Heads(trial, 2, 2, 192), Heads(trial, 3, 2, 128)},
      Heads(trial, 4, 2, 128), {}, 1);
}

// A GPU draws other masks than the reference, so the results are what holds under any mask.
KernelResults AttentionDropoutCase(const Trial& trial) {
  const at::Tensor query = Heads(trial, 1, 4, 16);
  const kernels::QueryKeyValue inputs{query * 0.1, Heads(trial, 2, 4, 16), at::ones_like(query)};
  const at::Tensor gradient = Heads(trial, 4, 4, 16);
  const auto queries = static_cast<double>(2 * 4 * query.size(1));
  KernelResults results;
  for (const at::Tensor& first_key : {at::Tensor(), FirstKeys(query.size(1))}) {
    const auto run = [&](int64_t first_row) {
      return AttentionResults(trial.device, inputs, gradient, {0.5, {9}, first_row}, 1, first_key);
    };
    const KernelResults first = run(1000);
    const at::Tensor output = first[0].value.cpu().to(at::kDouble);
    // The same rows get the same mask again, and others get another.
    results.push_back({run(1000)[0].value.cpu() - first[0].value.cpu()});
    if (trial.width > 1)
      results.push_back({(run(2000)[0].value.cpu() != first[0].value.cpu()).any().to(at::kFloat)});
    // Values of 1 give outputs of 1 on average, each with a deviation of at most 1.
    results.push_back({output.mean(), at::full({}, 6 / std::sqrt(queries)), 1});
    // The output is linear in the values, so both sums are equal if both passes have one mask.
    const at::Tensor by_output = (output * gradient).sum(1);
    results.push_back({by_output - first[3].value.cpu().to(at::kDouble).sum(1),
                       (output * Magnitude(gradient)).sum(1), 4 * AttentionTolerance(trial.type)});
  }
  return results;
}

}  // namespace ballast::selftest
