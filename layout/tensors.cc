#include "layout/tensors.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace ballast::layout {
namespace {

// Logical modules that share one local tensor: a name and the rows that it contributes.
using Parts = std::vector<std::pair<std::string, int64_t>>;

class TensorList {
 public:
  explicit TensorList(const ModelShape& shape) : shape_(shape) {}

  std::vector<LocalTensor> Build(int slots) && {
    Matrix("embedding", {{"embedding", shape_.vocabulary}}, shape_.hidden, Init::kNormal);
    if (shape_.position_rows > 0) {
      Matrix("positions", {{"positions", shape_.position_rows}}, shape_.hidden, Init::kNormal);
    }
    for (layer_ = 0; layer_ < shape_.layers; ++layer_) Layer(slots);
    layer_ = -1;
    Norm("final_norm", shape_.hidden);
    if (!shape_.tied_output) {
      Matrix("output", {{"output", shape_.vocabulary}}, shape_.hidden, Init::kNormal);
    }
    return std::move(tensors_);
  }

 private:
  void Layer(int slots) {
    const std::string name = LayerName(layer_);
    Norm(name + ".attention_norm", shape_.hidden);
    Attention(name + ".attention");
    Norm(name + ".mlp_norm", shape_.hidden);
    if (!shape_.HasExperts(layer_)) {
      Mlp(name + ".mlp", name + ".mlp", shape_.ffn);
      return;
    }
    const std::string router = name + ".router";
    Linear(router, {{router, shape_.experts}}, shape_.hidden, Init::kNormal, shape_.linear_bias);
    for (slot_ = 0; slot_ < slots; ++slot_) {
      Mlp(SlotName(layer_, slot_), name + ".experts.*", shape_.expert_ffn);
    }
    slot_ = kNoSlot;
    const std::string shared = name + ".shared_expert";
    if (shape_.shared_ffn > 0) Mlp(shared, shared, shape_.shared_ffn);
    if (shape_.shared_gate) {
      Matrix(shared + "_gate", {{shared + "_gate", 1}}, shape_.hidden, Init::kNormal);
    }
  }

  // Megatron defines the output projection before QKV, though it runs after.
  void Attention(const std::string& name) {
    const int64_t query = shape_.heads * shape_.head_size;
    const int64_t key = shape_.key_value_heads * shape_.head_size;
    Linear(name + ".output", {{name + ".output", shape_.hidden}}, query, Init::kNormalByDepth,
           shape_.linear_bias);
    Linear(name + ".qkv", {{name + ".query", query}, {name + ".key", key}, {name + ".value", key}},
           shape_.hidden, Init::kNormal, shape_.qkv_bias);
    if (shape_.qk_norm) {
      Norm(name + ".query_norm", shape_.head_size);
      Norm(name + ".key_norm", shape_.head_size);
    }
  }

  void Mlp(const std::string& name, const std::string& logical, int64_t width) {
    Parts first = {{logical + ".up", width}};
    if (shape_.activation == Activation::kSwiglu) {
      first.emplace(first.begin(), logical + ".gate", width);
    }
    Linear(name + ".fc1", first, shape_.hidden, Init::kNormal, shape_.linear_bias);
    Linear(name + ".fc2", {{logical + ".down", shape_.hidden}}, width, Init::kNormalByDepth,
           shape_.linear_bias);
  }

  void Norm(const std::string& name, int64_t width) {
    Add(name, ".weight", {{name, width}}, 1, false, Init::kOnes);
    if (shape_.norm == NormKind::kLayerNorm) Bias(name, {{name, width}});
  }

  void Linear(const std::string& name, const Parts& parts, int64_t inputs, Init init, bool bias) {
    Matrix(name, parts, inputs, init);
    if (bias) Bias(name, parts);
  }

  void Matrix(const std::string& name, const Parts& parts, int64_t columns, Init init) {
    Add(name, ".weight", parts, columns, true, init);
  }

  void Bias(const std::string& name, const Parts& parts) {
    Add(name, ".bias", parts, 1, false, Init::kZeros);
  }

  void Add(const std::string& name, const char* suffix, const Parts& parts, int64_t columns,
           bool is_matrix, Init init) {
    LocalTensor tensor{.name = name + suffix,
                       .is_matrix = is_matrix,
                       .init = init,
                       .layer = layer_,
                       .slot = slot_};
    for (const auto& [part, rows] : parts) {
      tensor.pieces.push_back({part + suffix, columns, {0, rows}, {0, columns}});
    }
    tensors_.push_back(std::move(tensor));
  }

  ModelShape shape_;
  int layer_ = -1;
  int slot_ = kNoSlot;
  std::vector<LocalTensor> tensors_;
};

}  // namespace

std::string Piece::LogicalName(int expert) const {
  return absl::StrReplaceAll(name, {{"*", absl::StrCat(expert)}});
}

int64_t LocalTensor::size() const {
  int64_t total = 0;
  for (const Piece& piece : pieces) total += piece.size();
  return total;
}

std::vector<LocalTensor> LocalTensors(const ModelShape& shape, int expert_parallel) {
  return TensorList(shape).Build(shape.experts / expert_parallel);
}

std::vector<Run> Runs(const LocalTensor& tensor, Range local) {
  std::vector<Run> runs;
  int64_t start = 0;
  for (const Piece& piece : tensor.pieces) {
    const int64_t width = piece.columns.size();
    const Range wanted = Intersect(local, {start, start + piece.size()});
    for (int64_t at = wanted.begin; at < wanted.end;) {
      const int64_t row = (at - start) / width;
      const int64_t column = (at - start) % width;
      const int64_t end =
          width == piece.logical_columns ? wanted.end : std::min(wanted.end, at - column + width);
      const int64_t first =
          (piece.rows.begin + row) * piece.logical_columns + piece.columns.begin + column;
      runs.push_back({&piece, {at, end}, first});
      at = end;
    }
    start += piece.size();
  }
  return runs;
}

int64_t CountParameters(const ModelShape& shape) {
  int64_t total = 0;
  for (const LocalTensor& tensor : TensorList(shape).Build(/*slots=*/1)) {
    total += tensor.size() * (tensor.is_expert() ? shape.experts : 1);
  }
  return total;
}

std::string LayerName(int layer) { return absl::StrCat("layers.", layer); }

std::string SlotName(int layer, int slot) {
  return absl::StrCat(LayerName(layer), ".slots.", slot);
}

std::string ExpertBiasName(int layer) { return LayerName(layer) + ".router.expert_bias"; }

}  // namespace ballast::layout
