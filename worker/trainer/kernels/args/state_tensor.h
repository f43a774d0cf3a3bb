#pragma once

#include <cstdint>
#include <functional>

#include <ATen/core/Tensor.h>

#include "layout/state_format.h"
#include "worker/trainer/kernels/arrays/adamw_arrays.h"

namespace ballast::kernels {

// An array of optimizer state, such as one of Adam's moments, in the format in which it is stored.
// `layout/state_format.h` describes the 8-bit format.
struct StateTensor {
  at::Tensor values;      // fp32, bf16 or uint8
  at::Tensor bases;       // Only the 8-bit format has these: an int16 base level for each block.
  bool is_signed = true;  // If not, the 8-bit format uses all its bits for the magnitude.

  using MakeZeros = std::function<at::Tensor(int64_t count, at::ScalarType)>;
  static StateTensor Zeros(layout::StateFormat format, int64_t elements, bool is_signed,
                           const MakeZeros& make);
  static StateTensor Zeros(layout::StateFormat format, int64_t elements, bool is_signed,
                           at::Device device);

  layout::StateFormat format() const;
  // Returns a view of some elements. In the 8-bit format, `first` must be at a block boundary.
  StateTensor Narrow(int64_t first, int64_t count) const;
  RawStateTensor Arrays() const;

  // Returns the values in fp32. The result may share their memory.
  at::Tensor Read() const;
  // Stores fp32 values with stochastic rounding. `noise` has a random word for each element.
  void Write(const at::Tensor& exact, const at::Tensor& noise) const;
  // Rounds to nearest, so values that came from `Read` are stored without loss.
  void WriteNearest(const at::Tensor& exact) const;
};

}  // namespace ballast::kernels
