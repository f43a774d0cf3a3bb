#pragma once

#include <cstdint>

#include "layout/random_key.h"

// Views of raw memory, for the kernels that are compiled without libtorch.
namespace ballast::kernels {

// A pointer to contiguous fp32 or bf16 values. Null stands for an optional argument that is absent.
struct Array {
  void* data = nullptr;
  bool bf16 = false;

  Array() = default;
  constexpr Array(void* start, bool is_bf16) : data(start), bf16(is_bf16) {}
  constexpr Array(float* start) : data(start) {}  // NOLINT(google-explicit-constructor)

  constexpr explicit operator bool() const { return data != nullptr; }
  constexpr Array operator+(int64_t elements) const {
    if (data == nullptr) return *this;
    return {static_cast<char*>(data) + elements * (bf16 ? 2 : 4), bf16};
  }
};

// The dropout mask of one row. Element i is kept if `key.Bits(i) >= threshold`, and is then scaled.
struct RowDropout {
  layout::RandomKey key;
  uint32_t threshold = 0;  // 0 keeps everything.
  float scale = 1;
};

}  // namespace ballast::kernels
