#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "layout/model_shape.h"
#include "layout/tensors.h"

// The tensors that Megatron's GPT model has, and where Ballast's logical tensors lie in them.
namespace ballast::megatron {

// One of Megatron's tensors without any parallelism. An expert's stands for all of its layer's.
struct Parameter {
  // What it is called within its layer or expert. Each layer spec has a name of its own.
  struct Name {
    std::string text;
    int order = 0;  // A module's parameters are registered in this order.
  };

  // How many copies there are, which `expert` counts.
  int copies() const { return std::max(1, experts); }
  // A vector is a single column.
  std::vector<int64_t> Shape(int64_t row_count, int64_t column_count) const;
  // Its usual name in a whole model, for a message.
  std::string Shown(int expert) const;

  std::vector<Name> names;
  int layer = -1;  // Its logical layer, or -1 outside the layers.
  // For a module of multi-token prediction, what its names may follow. Releases differ in that.
  std::vector<std::string> mtp_prefixes;
  int experts = 0;  // The layer's experts if it is theirs, and otherwise 0.
  int64_t rows = 0;
  int64_t columns = 1;
  bool is_matrix = true;
  bool is_gated = false;   // Each tensor-parallel shard has its gate rows, then its up rows.
  bool is_trained = true;  // A router's expert bias is not, and has no optimizer state.
  layout::TensorSplit split = layout::TensorSplit::kReplicated;
};

// A logical tensor's rows within a parameter. They come in runs of `run`, which start `stride`
// apart from row `first` on, as each query group's do in linear_qkv.
struct LogicalRows {
  size_t parameter = 0;  // An index into `Model::parameters`.
  int64_t rows = 0;
  int64_t first = 0;
  int64_t run = 0;
  int64_t stride = 0;
};

struct Model {
  explicit Model(layout::ModelShape model_shape);

  layout::ModelShape shape;
  std::vector<Parameter> parameters;
  // The key is a logical name, with `*` in place of an expert's id.
  std::map<std::string, LogicalRows> logical;
};

// Whether a key of a model's state dict holds nothing that is needed: a constant, a counter,
// Transformer Engine's FP8 statistics, or a pipeline stage's copy of the embedding.
bool IsRedundant(std::string_view key, const layout::ModelShape& shape);

}  // namespace ballast::megatron
