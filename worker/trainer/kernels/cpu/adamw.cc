#include "worker/trainer/kernels/cpu/adamw.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/adamw.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::cpu::HWY_NAMESPACE {
namespace {

// Adding half a bf16 step makes the high half the nearest bf16, with ties away from zero.
constexpr uint32_t kHalfStep = 0x8000;

template <class At>
HWY_INLINE Floats LoadMaster(const AdamWArrays& arrays, At at) {
  if (arrays.residual == nullptr) {
    return at.Load(arrays.master != nullptr ? arrays.master : arrays.weight);
  }
  const Words high = hn::PromoteTo(kWord, at.LoadAs(kHalfWord, arrays.weight.data));
  const Words low = hn::PromoteTo(kWord, at.LoadAs(kHalfWord, arrays.residual));
  return hn::BitCast(kFloat, (hn::ShiftLeft<16>(high) | low) - hn::Set(kWord, kHalfStep));
}

template <class At>
HWY_INLINE void StoreMaster(Floats master, const AdamWArrays& arrays, At at) {
  if (!arrays.weight.bf16) return at.Store(master, arrays.weight);
  const Words bits = hn::BitCast(kWord, master) + hn::Set(kWord, kHalfStep);
  at.StoreAs(kHalfWord, hn::TruncateTo(kHalfWord, hn::ShiftRight<16>(bits)), arrays.weight.data);
  if (arrays.residual != nullptr) {
    at.StoreAs(kHalfWord, hn::TruncateTo(kHalfWord, bits), arrays.residual);
  } else {
    at.Store(master, arrays.master);
  }
}

// The arguments are copies, so the compiler knows that the stores cannot change them.
void AdamW(const AdamWArrays arrays, const AdamWConstants c, int64_t begin, int64_t end) {
  ForEachVector(end - begin, [&](auto at) HWY_ATTR {
    at.index += begin;
    const Floats gradient = at.Load(arrays.gradient) * Splat(c.gradient_scale);
    const Floats first = hn::MulAdd(at.Load(arrays.first_moment), Splat(c.beta1),
                                    gradient * Splat(c.one_minus_beta1));
    const Floats second = hn::MulAdd(at.Load(arrays.second_moment), Splat(c.beta2),
                                     gradient * gradient * Splat(c.one_minus_beta2));
    const Floats denominator =
        hn::MulAdd(hn::Sqrt(second), Splat(c.inverse_root_correction2), Splat(c.epsilon));
    at.Store(first, arrays.first_moment);
    at.Store(second, arrays.second_moment);
    StoreMaster(hn::NegMulAdd(first / denominator, Splat(c.step_size),
                              LoadMaster(arrays, at) * Splat(c.weight_kept)),
                arrays, at);
  });
}

}  // namespace
}  // namespace ballast::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::cpu {

HWY_EXPORT(AdamW);

void AdamW(const AdamWArrays& arrays, const AdamWConstants& constants, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(AdamW)(arrays, constants, begin, end);
}

}  // namespace ballast::kernels::cpu
#endif
