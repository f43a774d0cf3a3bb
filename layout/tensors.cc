#include "layout/tensors.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace ballast::layout {
namespace {

// A module whose weight is one logical tensor. A local tensor may fuse several, as QKV does.
struct LogicalModule {
  std::string name;
  int64_t rows = 0;
};
using FusedModules = std::vector<LogicalModule>;

// Walks the model as Megatron constructs it. Each method appends one module's tensors.
class LocalTensorBuilder {
 public:
  LocalTensorBuilder(ModelShape shape, const RankGrid& grid)
      : shape_(std::move(shape)), grid_(grid) {}

  std::vector<LocalTensor> Build(std::span<const ModelChunk> chunks) && {
    for (const ModelChunk& chunk : chunks) {
      if (chunk.is_first) Input();
      Layers(Intersect(chunk.layers, {0, shape_.main_layers()}));
      if (!chunk.is_last) continue;
      Output();
      Layers({shape_.main_layers(), shape_.layers});
    }
    return std::move(tensors_);
  }

 private:
  using enum TensorSplit;

  void Input() {
    Vocabulary("embedding");
    if (shape_.max_position_embeddings == 0) return;
    Matrix("positions", {{"positions", shape_.max_position_embeddings}}, shape_.hidden,
           Init::kNormal, kReplicated);
  }

  void Output() {
    Norm("final_norm", shape_.hidden, kReplicated);
    if (!shape_.tied_output) Vocabulary("output");
    if (shape_.shares_embedding() && grid_.stages > 1) Vocabulary("embedding");
  }

  void Vocabulary(const std::string& name) {
    Matrix(name, {{name, shape_.vocabulary}}, shape_.hidden, Init::kNormal, kColumnParallel);
    if (name == "embedding" && shape_.shares_embedding() && grid_.stages > 1)
      tensors_.back().replica_group = ReplicaGroup::kEmbedding;
  }

  void Layers(Range layers) {
    for (layer_ = static_cast<int>(layers.begin); layer_ < layers.end; ++layer_) {
      const std::string name = LayerName(layer_);
      layer_ < shape_.main_layers() ? Layer(name) : PredictionModule(name);
    }
    layer_ = -1;
  }

  void PredictionModule(const std::string& name) {
    Norm(name + ".embedding_norm", shape_.hidden, kReplicated);
    Norm(name + ".hidden_norm", shape_.hidden, kReplicated);
    Matrix(name + ".projection", {{name + ".projection", shape_.hidden}}, 2 * shape_.hidden,
           Init::kNormal, kReplicated);
    Layer(name);
    Norm(name + ".prediction_norm", shape_.hidden, kReplicated);
  }

  void Layer(const std::string& name) {
    Norm(name + ".attention_norm", shape_.hidden, kReplicated);
    Attention(name + ".attention");
    if (shape_.branch_norms) Norm(name + ".attention_output_norm", shape_.hidden, kReplicated);
    Norm(name + ".mlp_norm", shape_.hidden, kReplicated);
    FeedForward(name);
    if (shape_.branch_norms) Norm(name + ".mlp_output_norm", shape_.hidden, kReplicated);
  }

  void FeedForward(const std::string& name) {
    if (!shape_.IsMoeLayer(layer_)) {
      Mlp(name + ".mlp", name + ".mlp", shape_.ffn);
      return;
    }
    const std::string router = name + ".router";
    Linear(router, {{router, shape_.experts}}, shape_.hidden, Init::kNormal, shape_.linear_bias,
           kReplicated);
    for (slot_ = 0; slot_ < shape_.experts / grid_.expert_parallel; ++slot_) {
      Mlp(SlotName(layer_, slot_), name + ".experts.*", shape_.expert_ffn);
    }
    slot_ = kNoSlot;
    const std::string shared = name + ".shared_expert";
    if (shape_.shared_ffn > 0) Mlp(shared, shared, shape_.shared_ffn);
    if (shape_.shared_gate) {
      Matrix(shared + "_gate", {{shared + "_gate", 1}}, shape_.hidden, Init::kNormal, kReplicated);
    }
  }

  // Megatron defines the output projection before QKV, though it runs after.
  void Attention(const std::string& name) {
    const int64_t query = shape_.heads * shape_.head_dim;
    const int64_t key = shape_.key_value_heads * shape_.head_dim;
    if (shape_.sinks == Sinks::kLearnt) {
      Add({.name = name + ".sinks", .is_matrix = false, .split = kColumnParallel}, ".weight",
          {{name + ".sinks", shape_.heads}}, 1);
    }
    Linear(name + ".output", {{name + ".output", shape_.hidden}},
           shape_.heads * shape_.value_head_dim(), Init::kScaledNormal, shape_.linear_bias,
           kRowParallel);
    if (shape_.latent) {
      MlaProjections(name, *shape_.latent);
      return;
    }
    FusedModules qkv = {{name + ".query", query}, {name + ".key", key}, {name + ".value", key}};
    if (shape_.output_gate) qkv.push_back({name + ".gate", query});
    Linear(name + ".qkv", qkv, shape_.hidden, Init::kNormal, shape_.qkv_bias, kColumnParallel);
    if (!shape_.qk_norm) return;
    const bool across = shape_.qk_norm_across_heads;
    Norm(name + ".query_norm", across ? query : shape_.head_dim, kReplicatedPartial);
    Norm(name + ".key_norm", across ? key : shape_.head_dim, kReplicatedPartial);
  }

  void MlaProjections(const std::string& name, const LatentAttention& latent) {
    const auto matrix = [&](const char* suffix, int64_t rows, int64_t columns, TensorSplit split) {
      Matrix(name + suffix, {{name + suffix, rows}}, columns, Init::kNormal, split);
    };
    const bool has_query_latent = latent.q_lora_rank > 0;
    if (has_query_latent) matrix(".query_down", latent.q_lora_rank, shape_.hidden, kReplicated);
    if (has_query_latent && shape_.qk_norm)
      Norm(name + ".query_norm", latent.q_lora_rank, kReplicated);
    matrix(".query", shape_.heads * shape_.head_dim,
           has_query_latent ? latent.q_lora_rank : shape_.hidden, kColumnParallel);
    matrix(".key_value_down", latent.kv_lora_rank + shape_.head_dim - latent.qk_nope_head_dim,
           shape_.hidden, kReplicated);
    if (shape_.qk_norm) Norm(name + ".key_norm", latent.kv_lora_rank, kReplicated);
    matrix(".key_value", shape_.heads * (latent.qk_nope_head_dim + latent.v_head_dim),
           latent.kv_lora_rank, kColumnParallel);
  }

  void Mlp(const std::string& name, const std::string& logical, int64_t width) {
    FusedModules fc1 = {{logical + ".up", width}};
    if (InputsPerOutput(shape_.activation) == 2) {
      fc1.insert(fc1.begin(), {logical + ".gate", width});
    }
    const bool is_expert = slot_ != kNoSlot;
    Linear(name + ".fc1", fc1, shape_.hidden, Init::kNormal, shape_.linear_bias,
           is_expert ? kReplicated : kColumnParallel);
    Linear(name + ".fc2", {{logical + ".down", shape_.hidden}}, width, Init::kScaledNormal,
           shape_.linear_bias, is_expert ? kReplicated : kRowParallel);
  }

  void Norm(const std::string& name, int64_t width, TensorSplit split) {
    const Init init = shape_.gains_less_one ? Init::kZeros : Init::kOnes;
    Add({.name = name, .is_matrix = false, .init = init, .split = split}, ".weight",
        {{name, width}}, 1);
    if (shape_.norm == NormKind::kLayerNorm) Bias(name, {{name, width}}, split);
  }

  void Linear(const std::string& name, const FusedModules& modules, int64_t inputs, Init init,
              bool bias, TensorSplit split) {
    Matrix(name, modules, inputs, init, split);
    if (bias) Bias(name, modules, split == kRowParallel ? kReplicated : split);
  }

  void Matrix(const std::string& name, const FusedModules& modules, int64_t columns, Init init,
              TensorSplit split) {
    Add({.name = name, .init = init, .split = split}, ".weight", modules, columns);
  }

  void Bias(const std::string& name, const FusedModules& modules, TensorSplit split) {
    Add({.name = name, .is_matrix = false, .init = Init::kZeros, .split = split}, ".bias", modules,
        1);
  }

  void Add(LocalTensor tensor, const char* suffix, const FusedModules& modules, int64_t columns) {
    tensor.name += suffix;
    tensor.layer = layer_;
    tensor.slot = slot_;
    if (tensor.is_expert()) {
      tensor.replica_group = ReplicaGroup::kExpert;
    } else if (grid_.tensor_parallel > 1 && tensor.split != kColumnParallel &&
               tensor.split != kRowParallel) {
      tensor.replica_group = ReplicaGroup::kStage;
    }
    const auto shard = [&](int64_t total, TensorSplit along) {
      return tensor.split == along ? EvenShard(total, grid_.tensor_parallel, grid_.tensor_index())
                                   : Range{0, total};
    };
    for (const auto& [module_name, rows] : modules) {
      tensor.subtensors.push_back({module_name + suffix, columns, shard(rows, kColumnParallel),
                                   shard(columns, kRowParallel), rows});
    }
    tensors_.push_back(std::move(tensor));
  }

  ModelShape shape_;
  RankGrid grid_;
  int layer_ = -1;
  int slot_ = kNoSlot;
  std::vector<LocalTensor> tensors_;
};

}  // namespace

std::string Subtensor::LogicalName(int expert) const {
  return absl::StrReplaceAll(name, {{"*", absl::StrCat(expert)}});
}

int64_t LocalTensor::size() const {
  int64_t total = 0;
  for (const Subtensor& subtensor : subtensors) total += subtensor.size();
  return total;
}

std::vector<int> RanksOf(ReplicaGroup replica_group, const RankGrid& grid) {
  if (replica_group == ReplicaGroup::kDense) return grid.DataGroup();
  if (replica_group == ReplicaGroup::kExpert) return grid.ExpertDataGroup();
  return replica_group == ReplicaGroup::kEmbedding ? grid.EmbeddingGroup() : grid.StageGroup();
}

std::vector<LocalTensor> LocalTensors(const ModelShape& shape, const RankGrid& grid,
                                      std::span<const ModelChunk> chunks) {
  return LocalTensorBuilder(shape, grid).Build(chunks);
}

std::vector<ContiguousRun> ContiguousRuns(const LocalTensor& tensor, Range local) {
  std::vector<ContiguousRun> runs;
  int64_t start = 0;
  for (const Subtensor& subtensor : tensor.subtensors) {
    const int64_t width = subtensor.columns.size();
    const Range wanted = Intersect(local, {start, start + subtensor.size()});
    for (int64_t at = wanted.begin; at < wanted.end;) {
      const int64_t row = (at - start) / width;
      const int64_t column = (at - start) % width;
      const int64_t end = width == subtensor.logical_columns
                              ? wanted.end
                              : std::min(wanted.end, at - column + width);
      const int64_t first = (subtensor.rows.begin + row) * subtensor.logical_columns +
                            subtensor.columns.begin + column;
      runs.push_back({&subtensor, {at, end}, first});
      at = end;
    }
    start += subtensor.size();
  }
  return runs;
}

std::vector<LocalTensor> ModelTensors(const ModelShape& shape) {
  const int ranks = std::max(1, shape.experts);
  const ModelChunk all{{0, shape.layers}};
  return LocalTensors(shape, {ranks, ranks}, {&all, 1});
}

int64_t CountElements(const ModelShape& shape, std::span<const LocalTensor> tensors) {
  int64_t total = 0;
  for (const LocalTensor& tensor : tensors)
    total += tensor.size() * (tensor.is_expert() ? shape.experts : 1);
  return total;
}

std::string LayerName(int layer) { return absl::StrCat("layers.", layer); }

std::string SlotName(int layer, int slot) {
  return absl::StrCat(LayerName(layer), ".slots.", slot);
}

std::string ExpertBiasName(int layer) { return LayerName(layer) + ".router.expert_bias"; }

}  // namespace ballast::layout
