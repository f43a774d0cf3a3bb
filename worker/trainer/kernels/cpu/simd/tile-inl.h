// The innermost loop of a matmul: a tile of the output that is summed in registers.
#if defined(BALLAST_KERNELS_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_SIMD_TILE_INL_H_
#undef BALLAST_KERNELS_SIMD_TILE_INL_H_
#else
#define BALLAST_KERNELS_SIMD_TILE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "hwy/cache_control.h"
#include "worker/trainer/kernels/cpu/simd/matmul.h"
#include "worker/trainer/kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {

constexpr int64_t kLanes = hn::MaxLanes(kFloat);
constexpr int64_t kCacheLine = 64;

// The sums fill three quarters of the registers, of which AVX-512 has twice as many.
constexpr int kTileRows = kRowsAtOnce;
constexpr int kTileVectors = kLanes >= 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A tile's operands are 32-bit words. A word is one fp32 or, with `kPairs`, two bf16 values that
// are adjacent in the inner dimension.
struct TileOperands {
  const float* left;
  int64_t left_row_stride;
  int64_t left_step;  // The distance to the next word of the inner dimension.
  const float* right;
  int64_t right_step;
  int64_t words;
};

template <bool kPairs>
HWY_INLINE Floats MulAddWords(Floats left, Floats right, Floats sum) {
  if constexpr (kPairs) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
    Floats odd = Splat(0);  // Only used where the instruction is emulated.
    sum = hn::ReorderWidenMulAccumulate(kFloat, hn::BitCast(halves, left),
                                        hn::BitCast(halves, right), sum, odd);
    return hn::RearrangeToOddPlusEven(sum, odd);
  } else {
    return hn::MulAdd(left, right, sum);
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members lack the target's attributes.

// Calls `finish(row, vector, sum)` for each of the tile's sums.
template <bool kPairs, int kRows, int kVectors, class Finish>
HWY_INLINE void SumTile(const TileOperands& operands, const Finish& finish) {
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Splat(0);
  const float* left = operands.left;
  const float* right = operands.right;
#pragma GCC unroll 2
  for (int64_t word = 0; word < operands.words; ++word) {
    Floats columns[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) columns[j] = hn::LoadU(kFloat, right + j * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const Floats row = Splat(left[i * operands.left_row_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        sums[i][j] = MulAddWords<kPairs>(row, columns[j], sums[i][j]);
    }
    left += operands.left_step;
    right += operands.right_step;
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    finish(i / kVectors, i % kVectors, sums[i / kVectors][i % kVectors]);
  }
}

// Handles a full tile, which goes from the registers straight to the output.
template <bool kPairs>
HWY_NOINLINE void AddWholeTile(const TileOperands& operands, bool accumulate, float* target,
                               int64_t stride) {
  for (int64_t i = 0; i < kTileRows; ++i) {
    for (int64_t j = 0; j < kTileColumns; j += kCacheLine / 4)
      hwy::Prefetch(target + i * stride + j);
  }
  SumTile<kPairs, kTileRows, kTileVectors>(operands, [=](int i, int j, Floats sum) HWY_ATTR {
    float* const to = target + i * stride + j * kLanes;
    hn::StoreU(accumulate ? sum + hn::LoadU(kFloat, to) : sum, kFloat, to);
  });
}

template <bool kPairs, int kRows, int kVectors>
HWY_NOINLINE void SumIntoArray(const TileOperands& operands, float* HWY_RESTRICT sums) {
  SumTile<kPairs, kRows, kVectors>(operands, [sums](int i, int j, Floats sum) HWY_ATTR {
    hn::Store(sum, kFloat, sums + i * kTileColumns + j * kLanes);
  });
}

template <bool kPairs, int... kShapes>
constexpr auto SumsByShape(std::integer_sequence<int, kShapes...> /*shapes*/) {
  return std::array{
      &SumIntoArray<kPairs, kShapes / kTileVectors + 1, kShapes % kTileVectors + 1>...};
}

// Computes the tile whose corner is at `row` and `column` of `out`, which is fp32 and has a
// column stride of 1.
template <bool kPairs>
HWY_INLINE void MatmulTile(const TileOperands& operands, const Matrix& out, bool accumulate,
                           int64_t row, int64_t column) {
  float* const target = static_cast<float*>(out.start.data) + row * out.row_stride + column;
  const int64_t rows = std::min<int64_t>(kTileRows, out.rows - row);
  const int64_t columns = std::min(kTileColumns, out.columns - column);
  if (rows == kTileRows && columns == kTileColumns) {
    return AddWholeTile<kPairs>(operands, accumulate, target, out.row_stride);
  }
  static constexpr auto kByShape =
      SumsByShape<kPairs>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  HWY_ALIGN float sums[kTileRows * kTileColumns];
  kByShape[(rows - 1) * kTileVectors + (columns - 1) / kLanes](operands, sums);
  for (int64_t i = 0; i < rows; ++i) {
    float* const to = target + i * out.row_stride;
    ForEachVector(columns, [&](auto at) HWY_ATTR {
      const Floats sum = at.Load(&sums[i * kTileColumns]);
      at.Store(accumulate ? sum + at.Load(to) : sum, to);
    });
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
