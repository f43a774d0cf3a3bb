#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/families.h"

namespace ballast::hugging_face {

inline constexpr std::string_view kOutputName = "lm_head.weight";

// One tensor in a Hugging Face folder. It is one or more of Ballast's logical tensors, concatenated
// along their rows, and then perhaps transposed.
struct StoredTensor {
  struct RowBlock {
    std::string name;  // The logical tensor's name, or empty if the model has no such tensor.
    int64_t rows = 0;
  };

  std::string name;
  std::vector<int64_t> shape;
  std::vector<RowBlock> row_blocks;
  int64_t columns = 1;  // Every row block has this many.
  bool is_transposed = false;
  bool stays_fp32 = false;  // It is fp32 even in a bf16 export.

  int64_t rows() const;
  int64_t size() const { return rows() * columns; }
};

// Published models have separate tensors for each expert. transformers 5 can also fuse a layer's
// experts into two tensors, gate_up_proj and down_proj.
enum class Experts { kSeparate, kFused };

// The tensors outside the layers, with the embedding first.
std::vector<StoredTensor> OuterTensors(const Names& names, const Architecture& model);

std::vector<StoredTensor> LayerTensors(const Names& names, const Architecture& model, int layer,
                                       Experts experts);

// The name of a tensor that a layer has only if its experts are fused.
std::string FusedExpertsName(const Names& names, int layer);

}  // namespace ballast::hugging_face
