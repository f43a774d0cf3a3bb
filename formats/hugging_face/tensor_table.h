#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/families.h"

namespace ballast::hugging_face {

inline constexpr std::string_view kOutputName = "lm_head.weight";

// One tensor of a folder: the rows of its parts, one after another, and then perhaps transposed.
struct StoredTensor {
  struct Part {
    std::string name;  // Logical. Empty if Ballast's model has no such tensor.
    int64_t rows = 0;
  };

  std::string name;
  std::vector<int64_t> shape;
  std::vector<Part> parts;
  int64_t columns = 1;  // Of each part.
  bool is_transposed = false;
  bool stays_fp32 = false;

  int64_t rows() const;
  int64_t size() const { return rows() * columns; }
};

// Published models have each expert's tensors apart. transformers 5 can also save a layer's as two.
enum class Experts { kApart, kFused };

// Those outside the layers, with the embedding first.
std::vector<StoredTensor> OuterTensors(const Names& names, const Architecture& model);

std::vector<StoredTensor> LayerTensors(const Names& names, const Architecture& model, int layer,
                                       Experts experts);

// The tensor that a layer has if its experts are fused.
std::string FusedExpertsName(const Names& names, int layer);

}  // namespace ballast::hugging_face
