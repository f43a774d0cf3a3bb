#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "layout/state_format.h"
#include "worker/trainer/kernels/arrays/adamw_arrays.h"

namespace ballast::kernels {

// One of Adam's moments, as it is held. `layout/state_format.h` describes the 8-bit format.
struct StateTensor {
  at::Tensor values;  // fp32, bf16 or uint8
  at::Tensor bases;   // With uint8: an int16 for each block.
  bool is_signed = true;

  static StateTensor Zeros(layout::StateFormat format, int64_t elements, bool is_signed,
                           at::Device device);

  layout::StateFormat format() const;
  // `first` is on a block.
  StateTensor Narrow(int64_t first, int64_t count) const;
  MomentArrays Arrays() const;

  // The plain forms. `noise` has a random word for each element, by which it is rounded.
  at::Tensor Read() const;
  void Write(const at::Tensor& exact, const at::Tensor& noise) const;
  // What `Read` gave is written back as it was held.
  void WriteNearest(const at::Tensor& exact) const;
};

}  // namespace ballast::kernels
