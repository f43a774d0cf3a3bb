// Packs blocks of a matmul's operands: copies them into the order in which tile-inl.h reads them. A
// panel is the packed rows, or the packed columns, that one tile reads.
#if defined(BALLAST_KERNELS_SIMD_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_SIMD_PACK_INL_H_
#undef BALLAST_KERNELS_SIMD_PACK_INL_H_
#else
#define BALLAST_KERNELS_SIMD_PACK_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <type_traits>

#include "layout/range.h"
#include "worker/trainer/kernels/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::kernels::simd::HWY_NAMESPACE {

// Reads a block as the words of `TileOperands`. Its rows are called lines here: they are the left
// operand's rows, or the right one's columns. Its columns are the inner dimension.
template <typename Element, bool kPairs>
class WordReader {
 public:
  explicit WordReader(const Matrix& block)
      : data_(static_cast<const Element*>(block.start.data)), block_(block) {}

  int64_t lines() const { return block_.rows; }
  int64_t words() const { return layout::CeilDiv(block_.columns, kPerWord); }
  // A last pair may lack its second half.
  int64_t whole_words() const { return block_.columns / kPerWord; }
  bool lines_are_contiguous() const { return block_.column_stride == 1; }

  // Loads adjacent whole words of a contiguous line.
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> Along(Tag tag, int64_t line, int64_t word) const {
    const Element* const from = data_ + line * block_.row_stride + word * kPerWord;
    if constexpr (kPairs) {
      return hn::BitCast(tag, hn::LoadU(hn::Repartition<Element, Tag>(), from));
    } else {
      return Widened(tag, from);
    }
  }

  // Loads the same whole word of adjacent lines. It is for lines that are not contiguous.
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> Across(Tag tag, int64_t line, int64_t word) const {
    const Element* const from = data_ + line + word * kPerWord * block_.column_stride;
    if constexpr (kPairs) {
      const auto first = hn::BitCast(hn::RebindToUnsigned<Tag>(), Widened(tag, from));
      return hn::Or(hn::BitCast(tag, hn::ShiftRight<16>(first)),
                    Widened(tag, from + block_.column_stride));
    } else {
      return Widened(tag, from);
    }
  }

  // Loads one word at an edge of the block. Outside the block it returns 0.
  HWY_INLINE float Word(int64_t line, int64_t word) const {
    if (!kPairs) return std::bit_cast<float>(Bits(line, word));
    return std::bit_cast<float>(Bits(line, 2 * word) >> 16 | Bits(line, 2 * word + 1));
  }

 private:
  static constexpr int64_t kPerWord = kPairs ? 2 : 1;
  static constexpr bool kIsFloat = std::is_same_v<Element, float>;

  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> Widened(Tag tag, const Element* from) {
    if constexpr (kIsFloat) {
      return hn::LoadU(tag, from);
    } else {
      return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Element, Tag>(), from));
    }
  }

  // Returns the bits of the value as an fp32.
  HWY_INLINE uint32_t Bits(int64_t line, int64_t column) const {
    if (line >= block_.rows || column >= block_.columns) return 0;
    const Element value = data_[line * block_.row_stride + column * block_.column_stride];
    if constexpr (kIsFloat) {
      return std::bit_cast<uint32_t>(value);
    } else {
      return uint32_t{std::bit_cast<uint16_t>(value)} << 16;
    }
  }

  const Element* data_;
  Matrix block_;
};

// Where a packed left operand has its words.
struct LeftPanels {
  int64_t panel_stride;  // The distance to the next tile's rows.
  int64_t row_stride;
  int64_t step;
};

// This many words are copied across lines at a time, so that reads and writes both fill cache
// lines.
constexpr int64_t kWordsPerSweep = 8;
// This padding keeps rows and panels from falling into the same sets of the cache.
constexpr int64_t kPaddingWords = kCacheLine / 4;

template <class Reader>
HWY_INLINE LeftPanels PackLeftByRows(const Reader reader, float* HWY_RESTRICT packed) {
  const int64_t stride = layout::RoundUp(reader.words(), kPaddingWords) + kPaddingWords;
  for (int64_t line = 0; line < reader.lines(); ++line, packed += stride) {
    int64_t word = 0;
    for (; word + kLanes <= reader.whole_words(); word += kLanes) {
      hn::Store(reader.Along(kFloat, line, word), kFloat, packed + word);
    }
    for (; word < reader.words(); ++word) packed[word] = reader.Word(line, word);
  }
  return {kTileRows * stride, stride, 1};
}

template <class Reader>
HWY_INLINE LeftPanels PackLeftByWords(const Reader reader, float* HWY_RESTRICT packed) {
  // It copies eight lines, though a tile has six. The next word overwrites the other two.
  constexpr int64_t kCopied = 8;
  const hn::CappedTag<float, kCopied> tag;
  const int64_t stride = layout::RoundUp(kTileRows * reader.words(), kPaddingWords) + kPaddingWords;
  for (int64_t first = 0; first < reader.words(); first += kWordsPerSweep) {
    const int64_t end = std::min(first + kWordsPerSweep, reader.words());
    float* panel = packed;
    for (int64_t line = 0; line < reader.lines(); line += kTileRows, panel += stride) {
      const int64_t whole =
          line + kCopied <= reader.lines() ? std::min(end, reader.whole_words()) : first;
      for (int64_t word = first; word < whole; ++word) {
        for (int64_t i = 0; i < kCopied; i += hn::Lanes(tag)) {
          hn::StoreU(reader.Across(tag, line + i, word), tag, panel + word * kTileRows + i);
        }
      }
      for (int64_t word = whole; word < end; ++word) {
        for (int64_t i = 0; i < kTileRows; ++i) {
          panel[word * kTileRows + i] = reader.Word(line + i, word);
        }
      }
    }
  }
  return {stride, 1, kTileRows};
}

// Loads four words of every fourth line, each line in one 128-bit block.
template <class Tag, class Reader>
HWY_INLINE hn::Vec<Tag> LoadBlocks(Tag tag, const Reader& reader, int64_t line, int64_t word) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return reader.Along(tag, line, word);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadBlocks(half, reader, line + hn::MaxLanes(half), word),
                       LoadBlocks(half, reader, line, word));
  }
}

// Transposes four words of a vector's worth of contiguous lines.
template <class Reader>
HWY_INLINE void Transpose(const Reader& reader, int64_t line, int64_t word, float* to) {
  const Floats a = LoadBlocks(kFloat, reader, line, word);
  const Floats b = LoadBlocks(kFloat, reader, line + 1, word);
  const Floats c = LoadBlocks(kFloat, reader, line + 2, word);
  const Floats d = LoadBlocks(kFloat, reader, line + 3, word);
  const Floats ac_low = hn::InterleaveLower(kFloat, a, c);
  const Floats bd_low = hn::InterleaveLower(kFloat, b, d);
  const Floats ac_high = hn::InterleaveUpper(kFloat, a, c);
  const Floats bd_high = hn::InterleaveUpper(kFloat, b, d);
  hn::Store(hn::InterleaveLower(kFloat, ac_low, bd_low), kFloat, to);
  hn::Store(hn::InterleaveUpper(kFloat, ac_low, bd_low), kFloat, to + kTileColumns);
  hn::Store(hn::InterleaveLower(kFloat, ac_high, bd_high), kFloat, to + 2 * kTileColumns);
  hn::Store(hn::InterleaveUpper(kFloat, ac_high, bd_high), kFloat, to + 3 * kTileColumns);
}

// A packed right operand has a panel for each tile's columns, stored as [words, kTileColumns].
constexpr int64_t RightPanelStride(int64_t words) { return words * kTileColumns + kPaddingWords; }

// Packs the words [first, end) of a vector's worth of lines.
template <class Reader>
HWY_INLINE void PackRightPart(const Reader& reader, int64_t line, int64_t first, int64_t end,
                              float* HWY_RESTRICT packed) {
  float* const to =
      packed + line / kTileColumns * RightPanelStride(reader.words()) + line % kTileColumns;
  const int64_t whole =
      line + kLanes <= reader.lines() ? std::min(end, reader.whole_words()) : first;
  int64_t word = first;
  if (reader.lines_are_contiguous()) {
    for (; word + 4 <= whole; word += 4) Transpose(reader, line, word, to + word * kTileColumns);
  } else {
    for (; word < whole; ++word) {
      hn::Store(reader.Across(kFloat, line, word), kFloat, to + word * kTileColumns);
    }
  }
  for (; word < end; ++word) {
    for (int64_t i = 0; i < kLanes; ++i) to[word * kTileColumns + i] = reader.Word(line + i, word);
  }
}

template <bool kPairs, class Body>
HWY_INLINE auto WithReader(const Matrix& block, const Body& body) {
  if constexpr (!kPairs) {
    if (!block.start.bf16) return body(WordReader<float, false>(block));
  }
  return body(WordReader<hwy::bfloat16_t, kPairs>(block));
}

template <bool kPairs>
HWY_NOINLINE LeftPanels PackLeft(const Matrix& block, float* packed) {
  return WithReader<kPairs>(block, [packed](const auto reader) HWY_ATTR {
    return reader.lines_are_contiguous() ? PackLeftByRows(reader, packed)
                                         : PackLeftByWords(reader, packed);
  });
}

template <bool kPairs>
HWY_NOINLINE void PackRight(const Matrix& block, float* packed) {
  WithReader<kPairs>(block.Transposed(), [packed](const auto reader) HWY_ATTR {
    const int64_t sweep = reader.lines_are_contiguous() ? reader.words() : kWordsPerSweep;
    for (int64_t first = 0; first < reader.words(); first += sweep) {
      for (int64_t line = 0; line < reader.lines(); line += kLanes) {
        PackRightPart(reader, line, first, std::min(first + sweep, reader.words()), packed);
      }
    }
  });
}

}  // namespace ballast::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
