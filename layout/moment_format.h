#pragma once

#include <cstdint>

#include "layout/state_layout.h"

namespace ballast::layout {

// How one of Adam's moments is held between steps. The compact ones round stochastically.
enum class MomentFormat {
  kFp32,
  kBf16,
  kFp8,  // A byte for each element, and two for each block.
};

// `elements` is whole blocks.
constexpr int64_t MomentBytes(MomentFormat format, int64_t elements) {
  if (format == MomentFormat::kFp8) return elements + 2 * (elements / kBlock);
  return elements * (format == MomentFormat::kBf16 ? 2 : 4);
}

}  // namespace ballast::layout
