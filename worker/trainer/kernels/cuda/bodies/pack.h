#pragma once

#include <cstdint>

#include "worker/trainer/kernels/arrays/array.h"
#include "worker/trainer/kernels/cuda/bodies/thread.h"

namespace ballast::kernels::cuda {

// A thread moves this many adjacent elements at a time, since only 16-byte accesses reach the
// memory's bandwidth.
inline constexpr int kPack = 8;

template <typename Element>
struct alignas(std::min<size_t>(16, kPack * sizeof(Element))) Pack {
  Element values[kPack];

  constexpr Element& operator[](int i) { return values[i]; }
  constexpr const Element& operator[](int i) const { return values[i]; }
};

constexpr int64_t PacksIn(int64_t elements) { return layout::CeilDiv(elements, kPack); }

BALLAST_INLINE uint16_t ToBf16(float value) {
  const auto bits = BitsAs<uint32_t>(value);
  // Rounding a GPU's NaN, which is all ones, would carry into the sign.
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FC0;
  return static_cast<uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

// The place of one pack in a row. Elements past the row's end read as 0 and are not written.
struct PackAt {
  int64_t index;
  int count;

  // Pack `number` of a row of `width`. It may lie wholly past the end.
  BALLAST_INLINE PackAt(int64_t number, int64_t width)
      : index(number * kPack),
        count(static_cast<int>(width - index < kPack ? Larger()(width - index, int64_t{0})
                                                     : kPack)) {}

  template <typename Element>
  BALLAST_INLINE Pack<Element> LoadAs(const void* row) const {
    Pack<Element> pack{};
    if (count == 0) return pack;
    const Element* const from = static_cast<const Element*>(row) + index;
    if (IsWhole(from)) return *reinterpret_cast<const Pack<Element>*>(from);
    for (int i = 0; i < kPack; ++i) {
      if (i < count) pack[i] = from[i];
    }
    return pack;
  }

  template <typename Element>
  BALLAST_INLINE void StoreAs(const Pack<Element>& pack, void* row) const {
    if (count == 0) return;
    Element* const to = static_cast<Element*>(row) + index;
    if (IsWhole(to)) {
      *reinterpret_cast<Pack<Element>*>(to) = pack;
      return;
    }
    for (int i = 0; i < kPack; ++i) {
      if (i < count) to[i] = pack[i];
    }
  }

  BALLAST_INLINE Pack<float> Load(Array row) const {
    if (!row.bf16) return LoadAs<float>(row.data);
    const Pack<uint16_t> halves = LoadAs<uint16_t>(row.data);
    Pack<float> pack;
    for (int i = 0; i < kPack; ++i) pack[i] = BitsAs<float>(uint32_t{halves[i]} << 16);
    return pack;
  }

  // To bf16 it rounds to nearest, ties to even.
  BALLAST_INLINE void Store(const Pack<float>& pack, Array row) const {
    if (!row.bf16) return StoreAs(pack, row.data);
    Pack<uint16_t> halves;
    for (int i = 0; i < kPack; ++i) halves[i] = ToBf16(pack[i]);
    StoreAs(halves, row.data);
  }

  BALLAST_INLINE void Add(Pack<float> pack, Array row) const {
    const Pack<float> old = Load(row);
    for (int i = 0; i < kPack; ++i) pack[i] += old[i];
    Store(pack, row);
  }

 private:
  template <typename Element>
  BALLAST_INLINE bool IsWhole(const Element* start) const {
    return count == kPack && reinterpret_cast<uintptr_t>(start) % alignof(Pack<Element>) == 0;
  }
};

// Gives each thread of the grid one pack of a matrix.
struct MatrixPacks {
  int64_t rows = 0;
  int64_t width = 0;

  constexpr Grid grid() const { return GridOf(rows * PacksIn(width)); }

  // Calls `body(row, at)` if the thread has a pack.
  template <typename Thread, typename Body>
  BALLAST_INLINE void ForOwn(const Thread& thread, const Body& body) const {
    const int64_t row = IndexInGrid(thread) / PacksIn(width);
    if (row < rows) body(row, PackAt(IndexInGrid(thread) - row * PacksIn(width), width));
  }
};

// Calls `body(at)` for the packs of a row that fall to one of `sharers` threads.
template <typename Body>
BALLAST_INLINE void ForEachPack(int64_t width, int own, int sharers, const Body& body) {
  for (int64_t number = own; number * kPack < width; number += sharers) body(PackAt(number, width));
}

// A multi-tensor kernel cuts its tensors into tiles, each of which is one block's packs.
inline constexpr int64_t kTileElements = kBlockThreads * kPack;

// Returns the part that a tile belongs to. Their `first_tile`s ascend from 0.
template <typename Part>
BALLAST_INLINE const Part& PartOfTile(const Part* parts, int64_t count, int64_t tile) {
  while (count > 1) {
    const int64_t half = count / 2;
    if (parts[half].first_tile <= tile) parts += half;
    count -= half;
  }
  return *parts;
}

}  // namespace ballast::kernels::cuda
