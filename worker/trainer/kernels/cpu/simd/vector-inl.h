// Helpers over Highway, the SIMD library whose namespace is `hn`. It compiles this file once for
// each instruction set, hence the toggling guard. A tag, such as `kFloat`, names a vector type.
#if defined(BALLAST_KERNELS_SIMD_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_SIMD_VECTOR_INL_H_
#undef BALLAST_KERNELS_SIMD_VECTOR_INL_H_
#else
#define BALLAST_KERNELS_SIMD_VECTOR_INL_H_
#endif

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "worker/trainer/kernels/arrays/array.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<hn::RebindToUnsigned<FloatTag>>;

constexpr FloatTag kFloat;
constexpr hn::RebindToUnsigned<FloatTag> kWord;
constexpr hn::Rebind<uint16_t, FloatTag> kHalfWord;
constexpr hn::Rebind<hwy::bfloat16_t, FloatTag> kBf16;

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloat, value); }
HWY_INLINE float Total(Floats values) { return hn::ReduceSum(kFloat, values); }

// The elements that one iteration of a vectorized loop handles. In the last, partial one, missing
// lanes read 0 and are not written.
template <bool kWhole>
struct VectorLanes {
  int64_t index;
  size_t lanes;

  template <class Tag>
  HWY_INLINE hn::Vec<Tag> LoadAs(Tag tag, const void* array) const {
    const auto* from = static_cast<const hn::TFromD<Tag>*>(array) + index;
    return kWhole ? hn::LoadU(tag, from) : hn::LoadN(tag, from, lanes);
  }

  template <class Tag>
  HWY_INLINE void StoreAs(Tag tag, hn::Vec<Tag> values, void* array) const {
    auto* to = static_cast<hn::TFromD<Tag>*>(array) + index;
    kWhole ? hn::StoreU(values, tag, to) : hn::StoreN(values, tag, to, lanes);
  }

  HWY_INLINE Floats Load(Array array) const {
    return array.bf16 ? hn::PromoteTo(kFloat, LoadAs(kBf16, array.data))
                      : LoadAs(kFloat, array.data);
  }

  // To bf16 it rounds to nearest, ties to even.
  HWY_INLINE void Store(Floats values, Array array) const {
    array.bf16 ? StoreAs(kBf16, hn::DemoteTo(kBf16, values), array.data)
               : StoreAs(kFloat, values, array.data);
  }

  // Returns `values`, with `filler` in the missing lanes.
  HWY_INLINE Floats Padded(Floats values, float filler) const {
    return kWhole ? values : hn::IfThenElse(hn::FirstN(kFloat, lanes), values, Splat(filler));
  }
};

template <class Body>
HWY_INLINE void ForEachVector(int64_t count, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(kFloat));
  int64_t index = 0;
  for (; index + lanes <= count; index += lanes) body(VectorLanes<true>{index, hn::Lanes(kFloat)});
  if (index < count) body(VectorLanes<false>{index, static_cast<size_t>(count - index)});
}

HWY_INLINE Words Mix32(Words x) {
  x = (x ^ hn::ShiftRight<16>(x)) * hn::Set(kWord, layout::kMix32First);
  x = (x ^ hn::ShiftRight<15>(x)) * hn::Set(kWord, layout::kMix32Second);
  return x ^ hn::ShiftRight<16>(x);
}

// Returns `key.Bits` of `first`, `first + 1` and so on.
HWY_INLINE Words RandomBits(layout::RandomKey key, int64_t first) {
  const Words indices = hn::Iota(kWord, 0) + hn::Set(kWord, static_cast<uint32_t>(first));
  return Mix32(Mix32(indices ^ hn::Set(kWord, key.low())) + hn::Set(kWord, key.high()));
}

// Returns the scale where an element is kept, and 0 where it is dropped.
HWY_INLINE Floats DropoutFactors(const RowDropout& dropout, int64_t first) {
  if (dropout.threshold == 0) return Splat(dropout.scale);
  const auto dropped = RandomBits(dropout.key, first) < hn::Set(kWord, dropout.threshold);
  return hn::IfThenZeroElse(hn::RebindMask(kFloat, dropped), Splat(dropout.scale));
}

}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
