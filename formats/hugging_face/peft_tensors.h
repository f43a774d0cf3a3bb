#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/hugging_face/peft_config.h"
#include "formats/hugging_face/weights_writer.h"
#include "layout/adapters.h"

namespace ballast::hugging_face {

// The two ways in which adapters leave Ballast. `factors` reads them by their logical names.

// Reads each adapted matrix as W + scale * B A, and any other tensor as `base` does.
TensorReader Merged(TensorReader base, TensorReader factors, const layout::ModelShape& shape);

struct PeftTensors {
  PeftConfig config;  // Its `base` is empty.
  std::vector<StoredTensor> tensors;
  TensorReader source;
};

// The tensors of a PEFT folder for a model whose own are `weights`. A shared A is written once for
// each matrix. Experts are apart, which every reader takes, unless their fc1 has its own rank.
absl::StatusOr<PeftTensors> PeftTensorsOf(std::span<const StoredTensor> weights, const Names& names,
                                          const layout::ModelShape& shape,
                                          const TensorReader& factors);

}  // namespace ballast::hugging_face
