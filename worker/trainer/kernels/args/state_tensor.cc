#include "worker/trainer/kernels/args/state_tensor.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include "layout/range.h"

namespace ballast::kernels {
namespace {

using layout::kBlockElements;
using layout::StateFormat;

at::Tensor RepeatForEachElement(const at::Tensor& by_block, int64_t elements) {
  return by_block.to(at::kLong).repeat_interleave(kBlockElements).narrow(0, 0, elements);
}

// Returns the bits of the magnitude without the lowest ones. It rounds up with a probability equal
// to the fraction of a step that those stand for.
at::Tensor RoundedMagnitude(const at::Tensor& exact, const at::Tensor& noise, int dropped_bits) {
  const at::Tensor bits = exact.abs().view(at::kInt).to(at::kLong);
  return (bits + (noise & ((1 << dropped_bits) - 1))).bitwise_right_shift(dropped_bits);
}

at::Tensor FloatOf(const at::Tensor& magnitude, int dropped_bits) {
  return magnitude.bitwise_left_shift(dropped_bits).to(at::kInt).view(at::kFloat);
}

}  // namespace

StateTensor StateTensor::Zeros(StateFormat format, int64_t elements, bool is_signed,
                               const MakeZeros& make) {
  if (format == StateFormat::kFp8) {
    return {make(elements, at::kByte), make(layout::CeilDiv(elements, kBlockElements), at::kShort),
            is_signed};
  }
  return {make(elements, format == StateFormat::kBf16 ? at::kBFloat16 : at::kFloat), {}, is_signed};
}

StateTensor StateTensor::Zeros(StateFormat format, int64_t elements, bool is_signed,
                               at::Device device) {
  return Zeros(format, elements, is_signed, [device](int64_t count, at::ScalarType type) {
    return at::zeros({count}, at::dtype(type).device(device));
  });
}

StateFormat StateTensor::format() const {
  if (bases.defined()) return StateFormat::kFp8;
  return values.scalar_type() == at::kBFloat16 ? StateFormat::kBf16 : StateFormat::kFp32;
}

StateTensor StateTensor::Narrow(int64_t first, int64_t count) const {
  if (!values.defined()) return *this;
  if (!bases.defined()) return {values.narrow(0, first, count), {}, is_signed};
  TORCH_CHECK(first % kBlockElements == 0, "8-bit optimizer state was cut inside a block");
  return {values.narrow(0, first, count),
          bases.narrow(0, first / kBlockElements, layout::CeilDiv(count, kBlockElements)),
          is_signed};
}

RawStateTensor StateTensor::Arrays() const {
  return {format(), values.data_ptr(), bases.defined() ? bases.data_ptr<int16_t>() : nullptr};
}

at::Tensor StateTensor::Read() const {
  if (format() != StateFormat::kFp8) return values.to(at::kFloat);
  const at::Tensor codes = values.to(at::kLong) & layout::Fp8TopCode(is_signed);
  at::Tensor magnitude =
      FloatOf(codes + RepeatForEachElement(bases, codes.numel()), layout::kFp8DroppedBits);
  if (!is_signed) return magnitude;
  return (magnitude * (codes > 0))
      .copysign(int64_t{layout::kFp8SignBit} - 1 - values.to(at::kLong));
}

void StateTensor::Write(const at::Tensor& exact, const at::Tensor& noise) const {
  if (format() == StateFormat::kFp32) {
    values.copy_(exact);
  } else if (format() == StateFormat::kBf16) {
    values.copy_(FloatOf(RoundedMagnitude(exact, noise, 16), 16).copysign(exact));
  } else {
    const int64_t count = exact.numel();
    const at::Tensor levels = RoundedMagnitude(exact, noise, layout::kFp8DroppedBits);
    const at::Tensor highest =
        at::constant_pad_nd(levels, {0, bases.numel() * kBlockElements - count})
            .view({-1, kBlockElements})
            .amax(1);
    bases.copy_((highest - layout::Fp8TopCode(is_signed)).clamp_min(0));
    const at::Tensor codes = (levels - RepeatForEachElement(bases, count)).clamp_min(0);
    values.copy_(codes + exact.signbit() * int64_t{layout::kFp8SignBit});
  }
}

void StateTensor::WriteNearest(const at::Tensor& exact) const {
  const int dropped_bits = format() == StateFormat::kFp8 ? layout::kFp8DroppedBits : 16;
  Write(exact, exact.new_full({}, 1 << (dropped_bits - 1), at::kLong));
}

}  // namespace ballast::kernels
