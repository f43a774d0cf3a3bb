#include "worker/trainer/kernels/rope.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/pow.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/trainer/base/tracing.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/cpu/simd/rows.h"

namespace ballast::kernels {

namespace {

// For each frequency, from 0 if it stays to 1 if it stretches fully.
at::Tensor Stretch(const RopeConfig& spec, const at::Tensor& frequencies) {
  constexpr double kCircle = 2 * std::numbers::pi;
  if (spec.scaling == RopeConfig::Scaling::kLlama3) {
    const at::Tensor turns = frequencies * (spec.original_length / kCircle);
    return ((spec.fast - turns) / (spec.fast - spec.slow)).clamp(0, 1);
  }
  // YaRN's ramp is linear in the pair's index, between whole ones.
  const auto channels = static_cast<double>(spec.channels);
  const auto pair_that_turns = [&](double turns) {
    return channels * std::log(spec.original_length / (turns * kCircle)) /
           (2 * std::log(spec.base));
  };
  const double low = std::max(std::floor(pair_that_turns(spec.fast)), 0.0);
  const double high = std::min(std::ceil(pair_that_turns(spec.slow)), channels - 1);
  return ((at::arange(frequencies.numel(), at::kFloat) - low) / (high == low ? 1e-3 : high - low))
      .clamp(0, 1);
}

// Of channels that all turn, in two halves.
at::Tensor RotateHalves(const RopeTable& table, const at::Tensor& input, RopeDirection turn,
                        const at::Tensor& positions) {
  const int64_t sequence = input.size(1);
  const int64_t half = input.size(3) / 2;
  const float direction = turn == RopeDirection::kForward ? 1 : -1;
  TORCH_CHECK(sequence <= table.cosines.size(0), "The rotary table is shorter than the sequence");
  if (!UsesCpuBackend(input)) {
    const auto by_token = [&](const at::Tensor& all) {
      return (positions.defined() ? all.index_select(0, positions) : all.narrow(0, 0, sequence))
          .view({-1, sequence, 1, half});
    };
    const at::Tensor cosine = by_token(table.cosines);
    const at::Tensor sine = by_token(table.sines) * direction;
    const auto halves = input.to(at::kFloat).chunk(2, 3);
    return at::cat({halves[0] * cosine - halves[1] * sine, halves[1] * cosine + halves[0] * sine},
                   3)
        .type_as(input);
  }

  const int64_t heads = input.size(2);
  at::Tensor output = at::empty(input.sizes(), input.options());
  const cpu::Array x = ArrayOf(input);
  const cpu::Array y = ArrayOf(output);
  const cpu::Array cosines = ArrayOf(table.cosines);
  const cpu::Array sines = ArrayOf(table.sines);
  const int64_t* const given = positions.defined() ? positions.const_data_ptr<int64_t>() : nullptr;
  ForEachRow(input.size(0) * sequence, heads * 2 * half, [&](int64_t token) {
    const int64_t angles = (given != nullptr ? given[token] : token % sequence) * half;
    for (int64_t head = token * heads; head < (token + 1) * heads; ++head) {
      cpu::ApplyRope(x + head * 2 * half, cosines + angles, sines + angles, direction,
                     y + head * 2 * half, half);
    }
  });
  return output;
}

}  // namespace

RopeTable MakeRopeTable(int64_t positions, const RopeConfig& spec, at::Device device) {
  // In fp32, as Megatron and transformers make them: their models have learnt this rounding.
  at::Tensor frequencies =
      at::pow(spec.base, at::arange(0, spec.channels, 2, at::kFloat) / spec.channels).reciprocal();
  if (spec.scaling != RopeConfig::Scaling::kNone) {
    const at::Tensor stretch = Stretch(spec, frequencies);
    frequencies = frequencies / spec.factor * stretch + frequencies * (1 - stretch);
  }
  const at::Tensor angles = at::arange(positions, at::kFloat).outer(frequencies);
  return {(angles.cos() * spec.gain).to(device), (angles.sin() * spec.gain).to(device),
          spec.first_dim, spec.interleaved};
}

at::Tensor ApplyRope(const RopeTable& table, const at::Tensor& input, RopeDirection turn,
                     const at::Tensor& positions) {
  const tracing::Span span("rotary");
  const int64_t channels = 2 * table.cosines.size(1);
  at::Tensor turned = input.narrow(3, table.first_dim, channels);
  if (table.interleaved && turn == RopeDirection::kForward)
    turned = turned.unflatten(3, {-1, 2}).mT().flatten(3);
  turned = RotateHalves(table, turned.contiguous(), turn, positions);
  if (table.interleaved && turn == RopeDirection::kBackward)
    turned = turned.unflatten(3, {2, -1}).mT().flatten(3);
  if (channels == input.size(3)) return turned;
  at::Tensor output = input.clone();
  output.narrow(3, table.first_dim, channels).copy_(turned);
  return output;
}

}  // namespace ballast::kernels
