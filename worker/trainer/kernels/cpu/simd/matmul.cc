#include "worker/trainer/kernels/cpu/simd/matmul.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "layout/range.h"
#include "layout/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/trainer/kernels/cpu/simd/matmul.cc"
#include "hwy/foreach_target.h"

#include "worker/trainer/kernels/cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {
namespace {

// A tile's rows of the left operand stay in the L1 cache while a block of the right one streams
// from L2.
constexpr int64_t kBlockWords = 256;
constexpr int64_t kBlockColumns = 256;

// These are the sizes of the parts of a thread's scratch, in words.
constexpr int64_t kRightWords = kBlockColumns / kTileColumns * RightPanelStride(kBlockWords);
constexpr int64_t kLeftWords =
    layout::RoundUp(layout::kMatmulRows, kTileRows) * (kBlockWords + kPaddingWords);
constexpr int64_t kSumWords = layout::kMatmulRows * (layout::kMatmulColumns + kPaddingWords);
static_assert(4 * (kRightWords + kLeftWords + kSumWords) <= layout::kMatmulScratchBytes);

// Asks for a block a few cache lines at a time, so that it arrives while tiles are summed.
class Prefetcher {
 public:
  Prefetcher(const Matrix& block, int64_t steps) {
    const Matrix runs = block.column_stride == 1 ? block : block.Transposed();
    const int64_t element = runs.start.bf16 ? 2 : 4;
    run_ = static_cast<const char*>(runs.start.data);
    runs_left_ = runs.columns > 0 ? runs.rows : 0;
    run_bytes_ = runs.columns * element;
    run_stride_ = runs.row_stride * element;
    lines_per_step_ = layout::CeilDiv(runs_left_ * layout::CeilDiv(run_bytes_, kCacheLine), steps);
  }

  HWY_INLINE void Step() {
    for (int64_t i = 0; i < lines_per_step_ && runs_left_ > 0; ++i) {
      __builtin_prefetch(run_ + offset_, /*write=*/0, /*locality=*/2);
      offset_ += kCacheLine;
      if (offset_ < run_bytes_) continue;
      offset_ = 0;
      run_ += run_stride_;
      --runs_left_;
    }
  }

 private:
  const char* run_;
  int64_t runs_left_, run_bytes_, run_stride_, lines_per_step_;
  int64_t offset_ = 0;
};

// Computes out = sums, or out += sums, rounded to bf16.
HWY_INLINE void Narrow(const Matrix& sums, const Matrix& out, bool accumulate) {
  for (int64_t row = 0; row < out.rows; ++row) {
    const Array from(static_cast<float*>(sums.At(row, 0).data));
    const Array to(out.At(row, 0).data, /*is_bf16=*/true);
    ForEachVector(out.columns, [&](auto at) HWY_ATTR {
      at.Store(accumulate ? at.Load(from) + at.Load(to) : at.Load(from), to);
    });
  }
}

template <bool kPairs>
void MatmulBlocks(const MatmulArgs& args, float* scratch) {
  constexpr int64_t kDepth = kPairs ? 2 * kBlockWords : kBlockWords;
  const auto& [left, right, out, accumulate] = args;
  float* const packed_right = scratch;
  float* const packed_left = packed_right + kRightWords;
  const bool narrows = out.start.bf16;
  const int64_t sum_stride = layout::RoundUp(out.columns, kPaddingWords) + kPaddingWords;
  const Matrix sums =
      narrows ? Matrix{packed_left + kLeftWords, out.rows, out.columns, sum_stride} : out;
  for (int64_t inner = 0; inner < left.columns; inner += kDepth) {
    const int64_t end = std::min(inner + kDepth, left.columns);
    const int64_t words = layout::CeilDiv(end - inner, kPairs ? 2 : 1);
    const bool adds = inner > 0 || (accumulate && !narrows);
    const LeftPanels panels = PackLeft<kPairs>(left.Columns(inner, kDepth), packed_left);
    for (int64_t first = 0; first < out.columns; first += kBlockColumns) {
      const Matrix block = sums.Columns(first, kBlockColumns);
      PackRight<kPairs>(right.Rows(inner, kDepth).Columns(first, kBlockColumns), packed_right);

      const bool is_last = first + kBlockColumns >= out.columns;
      const int64_t tiles =
          layout::CeilDiv(block.rows, kTileRows) * layout::CeilDiv(block.columns, kTileColumns);
      Prefetcher next_left(left.Columns(end, is_last ? kDepth : 0), tiles);
      Prefetcher next_right(right.Rows(is_last ? end : inner, kDepth)
                                .Columns(is_last ? 0 : first + kBlockColumns, kBlockColumns),
                            tiles);
      TileOperands operands{packed_left, panels.row_stride, panels.step,
                            nullptr,     kTileColumns,      words};
      for (int64_t row = 0; row < block.rows; row += kTileRows) {
        operands.right = packed_right;
        for (int64_t column = 0; column < block.columns; column += kTileColumns) {
          next_left.Step();
          next_right.Step();
          MatmulTile<kPairs>(operands, block, adds, row, column);
          operands.right += RightPanelStride(words);
        }
        operands.left += panels.panel_stride;
        if (narrows && end == left.columns) {
          Narrow(block.Rows(row, kTileRows), out.Rows(row, kTileRows).Columns(first, kBlockColumns),
                 accumulate);
        }
      }
    }
  }
}

void Matmul(const MatmulArgs& args, bool in_pairs, float* scratch) {
  in_pairs ? MatmulBlocks<true>(args, scratch) : MatmulBlocks<false>(args, scratch);
}

// Here a panel of the right operand stays in the L1 cache, and a few rows of the left pass it.
template <bool kPairs>
void MatmulWords(const MatmulArgs& args) {
  constexpr int64_t kDepth = 128;
  constexpr int64_t kRows = 11 * kTileRows;
  const auto& [left, right, out, accumulate] = args;
  for (int64_t inner = 0; inner < left.columns; inner += kDepth) {
    TileOperands operands{.left_row_stride = left.row_stride,
                          .left_step = left.column_stride,
                          .right_step = right.row_stride,
                          .words = std::min(kDepth, left.columns - inner)};
    for (int64_t first = 0; first < out.rows; first += kRows) {
      for (int64_t column = 0; column < out.columns; column += kTileColumns) {
        operands.right = static_cast<const float*>(right.At(inner, column).data);
        for (int64_t row = first; row < std::min(first + kRows, out.rows); row += kTileRows) {
          operands.left = static_cast<const float*>(left.At(row, inner).data);
          MatmulTile<kPairs>(operands, out, accumulate || inner > 0, row, column);
        }
      }
    }
  }
}

void MatmulInCache(const MatmulArgs& args, bool in_pairs) {
  in_pairs ? MatmulWords<true>(args) : MatmulWords<false>(args);
}

void PairColumns(const Matrix& from, const Matrix& words) {
  const int64_t columns = from.columns;
  for (int64_t row = 0; row < from.rows; ++row) {
    const Array source = from.At(row, 0);
    auto* const target = static_cast<uint16_t*>(words.At(row, 0).data);
    ForEachVector(columns, [&](auto at) HWY_ATTR {
      at.Store(at.Load(source), Array(target, /*is_bf16=*/true));
    });
    if (columns % 2 != 0) target[columns] = 0;
  }
}

void PairRows(const Matrix& from, const Matrix& words) {
  const int64_t columns = from.columns;
  for (int64_t row = 0; row < from.rows; row += 2) {
    const Array first = from.At(row, 0);
    const Array second = row + 1 < from.rows ? from.At(row + 1, 0) : Array();
    void* const target = words.At(row / 2, 0).data;
    ForEachVector(columns, [&](auto at) HWY_ATTR {
      const auto bits = [&](Array values) HWY_ATTR {
        return hn::PromoteTo(
            kWord, values.bf16 ? at.LoadAs(kHalfWord, values.data)
                               : hn::BitCast(kHalfWord, hn::DemoteTo(kBf16, at.Load(values))));
      };
      at.StoreAs(kWord, second ? bits(first) | hn::ShiftLeft<16>(bits(second)) : bits(first),
                 target);
    });
  }
}

bool HasBf16DotProduct() { return HWY_NATIVE_DOT_BF16 != 0; }

}  // namespace
}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast::kernels::simd {
namespace {

// In huge pages, a block cannot collide with itself in a physically indexed cache.
float* ThreadScratch() {
  constexpr size_t kHugePage = 2 << 20;
  thread_local const std::unique_ptr<void, decltype(&std::free)> scratch = [] {
    void* const memory = std::aligned_alloc(kHugePage, layout::kMatmulScratchBytes);
    if (memory == nullptr) throw std::bad_alloc();
    madvise(memory, layout::kMatmulScratchBytes, MADV_HUGEPAGE);
    return std::unique_ptr<void, decltype(&std::free)>(memory, &std::free);
  }();
  return static_cast<float*>(scratch.get());
}

}  // namespace

HWY_EXPORT(HasBf16DotProduct);
HWY_EXPORT(Matmul);
HWY_EXPORT(MatmulInCache);
HWY_EXPORT(PairColumns);
HWY_EXPORT(PairRows);

bool HasBf16DotProduct() { return HWY_DYNAMIC_DISPATCH(HasBf16DotProduct)(); }

void Matmul(const MatmulArgs& args, bool in_pairs) {
  HWY_DYNAMIC_DISPATCH(Matmul)(args, in_pairs, ThreadScratch());
}

void MatmulInCache(const MatmulArgs& args, bool in_pairs) {
  HWY_DYNAMIC_DISPATCH(MatmulInCache)(args, in_pairs);
}

void PairColumns(const Matrix& from, const Matrix& words) {
  HWY_DYNAMIC_DISPATCH(PairColumns)(from, words);
}

void PairRows(const Matrix& from, const Matrix& words) {
  HWY_DYNAMIC_DISPATCH(PairRows)(from, words);
}

}  // namespace ballast::kernels::simd
#endif
