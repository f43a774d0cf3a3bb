#pragma once

#include <cstdint>
#include <string_view>

// Counter-based random numbers. A value depends on a key and an index, never on what was drawn
// before, so every rank can compute any part of any stream. Changing these changes every job.
namespace ballast::layout {

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
constexpr uint64_t Mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31);
}

// The multipliers of Chris Wellons's "lowbias32" hash.
inline constexpr uint32_t kMix32First = 0x7FEB352DU;
inline constexpr uint32_t kMix32Second = 0x846CA68BU;

constexpr uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * kMix32First;
  x = (x ^ (x >> 15)) * kMix32Second;
  return x ^ (x >> 16);
}

// Identifies one stream of random numbers, as a JAX PRNG key does.
struct RandomKey {
  uint64_t value = 0;

  // Derives the key of an independent stream, like JAX's `fold_in`.
  constexpr RandomKey With(uint64_t number) const {
    return {Mix64(Mix64(value + 0x9E3779B97F4A7C15ULL) ^ number)};
  }

  constexpr RandomKey With(std::string_view name) const {
    RandomKey key = With(name.size());
    for (const char letter : name) key = key.With(static_cast<unsigned char>(letter));
    return key;
  }

  constexpr uint32_t low() const { return static_cast<uint32_t>(value); }
  constexpr uint32_t high() const { return static_cast<uint32_t>(value >> 32); }

  // The stream's `index`-th word of 32 random bits. Its arithmetic is 32-bit, so it vectorizes.
  constexpr uint32_t Bits(uint32_t index) const { return Mix32(Mix32(index ^ low()) + high()); }
};

}  // namespace ballast::layout
