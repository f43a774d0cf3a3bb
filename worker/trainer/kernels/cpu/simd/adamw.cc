#include "worker/trainer/kernels/cpu/simd/adamw.h"

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/simd/adamw.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {
namespace {

using layout::Fp8TopCode;
using layout::kBlockElements;
using layout::kFp8DroppedBits;
using layout::kFp8SignBit;
using layout::StateFormat;

constexpr hn::Rebind<uint8_t, FloatTag> kByte;

using hn::MulAdd;
using hn::NegMulAdd;
using hn::Sqrt;
#define BALLAST_INLINE HWY_INLINE
#include "worker/trainer/kernels/arrays/adamw_arithmetic.inc"
#undef BALLAST_INLINE

template <class At>
HWY_INLINE Floats LoadMaster(const AdamWArrays& arrays, At at) {
  if (arrays.residual == nullptr) {
    return at.Load(arrays.master != nullptr ? arrays.master : arrays.weight);
  }
  const Words high = hn::PromoteTo(kWord, at.LoadAs(kHalfWord, arrays.weight.data));
  const Words low = hn::PromoteTo(kWord, at.LoadAs(kHalfWord, arrays.residual));
  return hn::BitCast(kFloat, (hn::ShiftLeft<16>(high) | low) - hn::Set(kWord, kBf16HalfUlp));
}

template <class At>
HWY_INLINE void StoreMaster(Floats master, const AdamWArrays& arrays, At at) {
  if (!arrays.weight.bf16) return at.Store(master, arrays.weight);
  const Words bits = hn::BitCast(kWord, master) + hn::Set(kWord, kBf16HalfUlp);
  at.StoreAs(kHalfWord, hn::TruncateTo(kHalfWord, hn::ShiftRight<16>(bits)), arrays.weight.data);
  if (arrays.residual != nullptr) {
    at.StoreAs(kHalfWord, hn::TruncateTo(kHalfWord, bits), arrays.residual);
  } else {
    at.Store(master, arrays.master);
  }
}

// Reads and writes one block of one moment. Indices count from the start of the arrays.
template <bool kSigned>
class MomentBlock {
 public:
  HWY_INLINE MomentBlock(const RawStateTensor& arrays, int64_t begin)
      : arrays_(arrays),
        begin_(begin),
        base_(is_fp8() ? arrays.bases[begin / kBlockElements] : 0) {}

  template <class At>
  HWY_INLINE Floats Load(At at) const {
    if (!is_fp8()) return at.Load({arrays_.values, arrays_.format == StateFormat::kBf16});
    const Words byte = hn::PromoteTo(kWord, at.LoadAs(kByte, arrays_.values));
    const Words code = byte & hn::Set(kWord, Fp8TopCode(kSigned));
    const Words magnitude = hn::ShiftLeft<kFp8DroppedBits>(code + hn::Set(kWord, base_));
    if (!kSigned) return hn::BitCast(kFloat, magnitude);
    const Words sign = hn::ShiftLeft<24>(byte & hn::Set(kWord, kFp8SignBit));
    return hn::BitCast(kFloat, hn::IfThenZeroElse(code == hn::Zero(kWord), magnitude) | sign);
  }

  // Adding noise to the bits that are dropped gives unbiased stochastic rounding.
  template <class At>
  HWY_INLINE void Store(Floats values, Words noise, At at) {
    const Words bits = hn::BitCast(kWord, values);
    if (arrays_.format == StateFormat::kFp32) {
      at.StoreAs(kFloat, values, arrays_.values);
    } else if (arrays_.format == StateFormat::kBf16) {
      const Words rounded = hn::ShiftRight<16>(bits + (noise & hn::Set(kWord, 0xFFFF)));
      at.StoreAs(kHalfWord, hn::TruncateTo(kHalfWord, rounded), arrays_.values);
    } else {
      const Words dropped = hn::Set(kWord, (1U << kFp8DroppedBits) - 1);
      const Floats rounded = hn::BitCast(kFloat, hn::AndNot(dropped, bits + (noise & dropped)));
      highest_ = hn::Max(highest_, at.Padded(hn::Abs(rounded), 0));
      hn::StoreU(rounded, kFloat, &staged_[at.index - begin_]);
    }
  }

  // An 8-bit block can be written only once its highest value is known.
  HWY_INLINE void Finish(int64_t count) {
    if (!is_fp8()) return;
    const auto top = std::bit_cast<int32_t>(hn::ReduceMax(kFloat, highest_)) >> kFp8DroppedBits;
    const auto base = static_cast<uint32_t>(std::max(0, top - Fp8TopCode(kSigned)));
    arrays_.bases[begin_ / kBlockElements] = static_cast<int16_t>(base);
    const Words floor = hn::Set(kWord, base);
    ForEachVector(count, [&](auto at) HWY_ATTR {
      const Words bits = hn::BitCast(kWord, hn::LoadU(kFloat, &staged_[at.index]));
      const Words level = hn::ShiftRight<kFp8DroppedBits + 1>(hn::ShiftLeft<1>(bits));
      const Words sign = hn::ShiftRight<24>(bits) & hn::Set(kWord, kFp8SignBit);
      at.index += begin_;
      at.StoreAs(kByte, hn::TruncateTo(kByte, (hn::Max(level, floor) - floor) | sign),
                 arrays_.values);
    });
  }

 private:
  HWY_INLINE bool is_fp8() const { return arrays_.format == StateFormat::kFp8; }

  Floats highest_ = Splat(0);
  RawStateTensor arrays_;
  int64_t begin_;
  uint32_t base_;
  std::array<float, kBlockElements> staged_;
};

HWY_INLINE void UpdateBlock(const AdamWArrays& arrays, const AdamWConstants& c, int64_t begin,
                            int64_t count) {
  const bool rounds = arrays.first_moment.format != StateFormat::kFp32 ||
                      arrays.second_moment.format != StateFormat::kFp32;
  MomentBlock<true> firsts(arrays.first_moment, begin);
  MomentBlock<false> seconds(arrays.second_moment, begin);
  ForEachVector(count, [&](auto at) HWY_ATTR {
    at.index += begin;
    const AdamWState now = Step(c, at.Load(arrays.gradient),
                                {firsts.Load(at), seconds.Load(at), LoadMaster(arrays, at)});
    const Words noise =
        rounds ? RandomBits(c.rounding_key, c.first_index + at.index) : hn::Zero(kWord);
    firsts.Store(now.first, noise, at);
    seconds.Store(now.second, rounds ? Mix32(noise) : noise, at);
    StoreMaster(now.master, arrays, at);
    if (arrays.ema != nullptr) at.Store(UpdatedEma(c, at.Load(arrays.ema), now.master), arrays.ema);
  });
  firsts.Finish(count);
  seconds.Finish(count);
}

void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end) {
  // With copies, the compiler knows that the stores cannot change them.
  const AdamWArrays own_arrays = arrays;
  const AdamWConstants own_constants = constants;
  for (int64_t block = begin; block < end; block += kBlockElements) {
    UpdateBlock(own_arrays, own_constants, block, std::min(kBlockElements, end - block));
  }
}

}  // namespace
}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::simd {

HWY_EXPORT(AdamW);

void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(AdamW)(arrays, constants, begin, end);
}

}  // namespace ballast::kernels::simd
#endif
