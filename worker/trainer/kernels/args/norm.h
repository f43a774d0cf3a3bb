#pragma once

#include "layout/model_shape.h"

namespace ballast::kernels {

struct NormSpec {
  layout::NormKind kind = layout::NormKind::kLayerNorm;
  double epsilon = 1e-5;

  // LayerNorm subtracts the mean, and RMSNorm does not.
  bool centered() const { return kind == layout::NormKind::kLayerNorm; }
};

}  // namespace ballast::kernels
