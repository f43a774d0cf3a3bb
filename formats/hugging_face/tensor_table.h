#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/families.h"

namespace ballast::hugging_face {

inline constexpr std::string_view kOutputName = "lm_head.weight";

// One tensor in a Hugging Face folder. It is one or more of Ballast's logical tensors, concatenated
// along their rows, and then perhaps transposed. Packed experts are a stack of such tensors.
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
  int64_t stacked = 1;      // The row blocks are so many equal runs, each transposed by itself.
  bool alternates = false;  // A run's blocks take its rows in turn.
  bool is_copy = false;     // It repeats another tensor, and a folder may leave it out.

  int64_t rows() const;
  int64_t size() const { return rows() * columns; }

  // A row block's (row, column) is this tensor's element
  // `first + row * Strides::row + column * Strides::column`.
  struct Strides {
    int64_t first = 0;
    int64_t row = 0;
    int64_t column = 0;
  };
  std::vector<Strides> StridesOfBlocks() const;
};

// Published models have separate tensors for each expert. transformers 5 can also fuse a layer's
// experts into two tensors, gate_up_proj and down_proj.
// GPT-OSS has only its packed form, and its published MXFP4 weights are that without the transpose.
enum class Experts { kSeparate, kFused, kMxfp4 };

// The tensors outside the layers, with the embedding first.
std::vector<StoredTensor> OuterTensors(const Names& names, const Architecture& model);

// A layer from `num-layers` on is a module of multi-token prediction.
std::vector<StoredTensor> LayerTensors(const Names& names, const Architecture& model, int layer,
                                       Experts experts);

// The name of a tensor that only such a module has.
std::string PredictionName(const Names& names, int layer);

// The name of a tensor that a layer has only if its experts are fused.
std::string FusedExpertsName(const Names& names, int layer);

}  // namespace ballast::hugging_face
