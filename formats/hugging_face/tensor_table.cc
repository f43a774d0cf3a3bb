#include "formats/hugging_face/tensor_table.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "plan/model_flags.h"

namespace ballast::hugging_face {
namespace {

using absl::StrCat;

std::string LayerPrefix(const Names& names, int layer) {
  return StrCat(names.prefix, names.layers, ".", layer, ".");
}

class TensorList {
 public:
  TensorList(const Names& names, const Architecture& model)
      : names_(names), model_(model), args_(model.flags), hidden_(args_.hidden_size()) {}

  std::vector<StoredTensor> Outer() && {
    stored_ = names_.prefix;
    Linear(names_.embedding, "embedding", args_.padded_vocab_size(), hidden_);
    if (args_.position_embedding_type() == "learned_absolute") {
      Linear(names_.positions, "positions", args_.max_position_embeddings(), hidden_);
    }
    Norm(names_.final_norm, "final_norm", hidden_);
    stored_.clear();
    if (args_.untie_embeddings_and_output_weights()) {
      Add(kOutputName, "output.weight", {args_.padded_vocab_size(), hidden_});
    }
    return std::move(tensors_);
  }

  std::vector<StoredTensor> Layer(int layer, Experts experts) && {
    stored_ = LayerPrefix(names_, layer);
    logical_ = StrCat("layers.", layer, ".");
    transposes_ = names_.is_transposed;
    Norm(names_.attention_norm, "attention_norm", hidden_);
    args_.multi_latent_attention() ? LatentAttention() : Attention();
    if (args_.softmax_type() == "learnable")
      Add("self_attn.sinks", "attention.sinks.weight", {args_.num_attention_heads()});
    Norm(names_.mlp_norm, "mlp_norm", hidden_);
    if (model_.IsMoeLayer(layer)) {
      MoeBlock(experts);
    } else {
      Mlp("mlp.", names_.mlp, "mlp.", args_.ffn_hidden_size());
    }
    if (args_.post_norm()) {
      Norm(names_.attention_output_norm, "attention_output_norm", hidden_);
      Norm(names_.mlp_output_norm, "mlp_output_norm", hidden_);
    }
    if (layer >= args_.num_layers()) PredictionModule();
    return std::move(tensors_);
  }

 private:
  void PredictionModule() {
    Norm("enorm", "embedding_norm", hidden_);
    Norm("hnorm", "hidden_norm", hidden_);
    Linear("eh_proj", "projection", hidden_, 2 * hidden_);
    Norm("shared_head.norm", "prediction_norm", hidden_);
    logical_.clear();
    const char* const head = args_.untie_embeddings_and_output_weights() ? "output" : "embedding";
    for (const auto& [stored, logical] :
         {std::pair{"embed_tokens", "embedding"}, {"shared_head.head", head}}) {
      Linear(stored, logical, args_.padded_vocab_size(), hidden_);
      tensors_.back().is_copy = true;
    }
  }

  void Attention() {
    const int64_t head = args_.kv_channels();
    const int64_t query = args_.num_attention_heads() * head;
    const int64_t key = model_.key_value_heads() * head;
    const bool biased = !args_.disable_bias_linear();
    Linear(names_.query, "attention.query", query, hidden_);
    Linear(names_.key, "attention.key", key, hidden_);
    Linear(names_.value, "attention.value", key, hidden_);
    if (biased || args_.add_qkv_bias()) {
      Bias(names_.query, "attention.query", query);
      Bias(names_.key, "attention.key", key);
      Bias(names_.value, "attention.value", key);
    }
    Linear(names_.attention_output, "attention.output", hidden_, query, biased);
    if (!args_.qk_layernorm()) return;
    const bool across = args_.qk_layernorm_across_heads();
    Norm("self_attn.q_norm", "attention.query_norm", across ? query : head);
    Norm("self_attn.k_norm", "attention.key_norm", across ? key : head);
  }

  void LatentAttention() {
    const int64_t heads = args_.num_attention_heads();
    const int64_t query = heads * (args_.qk_head_dim() + args_.qk_pos_emb_head_dim());
    const int64_t latent = args_.kv_lora_rank();
    if (const int64_t rank = args_.q_lora_rank(); rank > 0) {
      Linear("self_attn.q_a_proj", "attention.query_down", rank, hidden_);
      Norm("self_attn.q_a_layernorm", "attention.query_norm", rank);
      Linear("self_attn.q_b_proj", "attention.query", query, rank);
    } else {
      Linear(names_.query, "attention.query", query, hidden_);
    }
    Linear("self_attn.kv_a_proj_with_mqa", "attention.key_value_down",
           latent + args_.qk_pos_emb_head_dim(), hidden_);
    Norm("self_attn.kv_a_layernorm", "attention.key_norm", latent);
    Linear("self_attn.kv_b_proj", "attention.key_value",
           heads * (args_.qk_head_dim() + args_.v_head_dim()), latent);
    Linear(names_.attention_output, "attention.output", hidden_, heads * args_.v_head_dim());
  }

  void MoeBlock(Experts experts) {
    const std::string block = StrCat(experts == Experts::kFused ? "mlp" : names_.moe_block, ".");
    Linear(StrCat(block, names_.router), "router", args_.num_experts(), hidden_,
           !args_.disable_bias_linear());
    if (args_.moe_router_enable_expert_bias()) {
      Add(block + "gate.e_score_correction_bias", "router.expert_bias", {args_.num_experts()});
      tensors_.back().stays_fp32 = true;  // bf16 would round away its small updates.
    }
    if (names_.packs_experts) {
      const bool transposes = experts != Experts::kMxfp4;
      PackedExperts("gate_up_proj", {"gate", "up"}, args_.moe_ffn_hidden_size(), hidden_,
                    transposes);
      PackedExperts("down_proj", {"down"}, hidden_, args_.moe_ffn_hidden_size(), transposes);
    } else if (experts == Experts::kFused) {
      FusedExperts("gate_up_proj", {"gate", "up"}, args_.moe_ffn_hidden_size(), hidden_);
      FusedExperts("down_proj", {"down"}, hidden_, args_.moe_ffn_hidden_size());
    } else {
      for (int expert = 0; expert < args_.num_experts(); ++expert) {
        const std::string name = StrCat("experts.", expert, ".");
        Mlp(block + name, names_.expert, name, args_.moe_ffn_hidden_size());
      }
    }
    if (!names_.shared_expert.empty()) SharedExpert(block);
  }

  void FusedExperts(std::string_view name, std::initializer_list<std::string_view> matrices,
                    int64_t rows, int64_t columns) {
    for (int expert = 0; expert < args_.num_experts(); ++expert) {
      for (const std::string_view matrix : matrices) {
        Add(StrCat("mlp.experts.", name), StrCat("experts.", expert, ".", matrix, ".weight"),
            {rows, columns});
      }
    }
    tensors_.back().shape = {args_.num_experts(), std::ssize(matrices) * rows, columns};
  }

  void PackedExperts(std::string_view name, std::initializer_list<std::string_view> matrices,
                     int64_t rows, int64_t columns, bool transposes) {
    FusedExperts(name, matrices, rows, columns);
    StoredTensor& weight = tensors_.back();
    weight.stacked = args_.num_experts();
    weight.alternates = true;
    StoredTensor bias = weight;
    weight.is_transposed = transposes;
    if (transposes) std::swap(weight.shape[1], weight.shape[2]);
    bias.name += "_bias";
    bias.shape.pop_back();
    bias.columns = 1;
    for (StoredTensor::RowBlock& block : bias.row_blocks)
      block.name = StrCat(absl::StripSuffix(block.name, "weight"), "bias");
    tensors_.push_back(std::move(bias));
  }

  // The family stores these tensors even if the shared expert's size is 0.
  void SharedExpert(const std::string& block) {
    const size_t first = tensors_.size();
    const int64_t width = args_.moe_shared_expert_intermediate_size();
    Mlp(StrCat(block, names_.shared_expert, "."), names_.mlp, "shared_expert.", width);
    if (!names_.shared_expert_gate.empty()) {
      Linear(StrCat(block, names_.shared_expert_gate), "shared_expert_gate", 1, hidden_);
    }
    if (width > 0) return;
    for (StoredTensor& tensor : std::span(tensors_).subspan(first))
      tensor.row_blocks[0].name.clear();
  }

  void Mlp(const std::string& stored, const Names::Mlp& names, const std::string& logical,
           int64_t width) {
    const bool biased = !args_.disable_bias_linear();
    if (plan::HasGatedMlp(args_)) {
      Linear(StrCat(stored, names.gate), logical + "gate", width, hidden_, biased);
    }
    Linear(StrCat(stored, names.up), logical + "up", width, hidden_, biased);
    Linear(StrCat(stored, names.down), logical + "down", hidden_, width, biased);
  }

  void Norm(std::string_view stored, std::string_view logical, int64_t width) {
    Add(StrCat(stored, ".weight"), StrCat(logical, ".weight"), {width});
    if (args_.normalization() == "LayerNorm") Bias(stored, logical, width);
  }

  void Linear(std::string_view stored, std::string_view logical, int64_t outputs, int64_t inputs,
              bool biased = false) {
    Add(StrCat(stored, ".weight"), StrCat(logical, ".weight"), {outputs, inputs});
    if (biased) Bias(stored, logical, outputs);
  }

  void Bias(std::string_view stored, std::string_view logical, int64_t width) {
    Add(StrCat(stored, ".bias"), StrCat(logical, ".bias"), {width});
  }

  void Add(std::string_view stored, std::string_view logical, const std::vector<int64_t>& shape) {
    const std::string name = StrCat(stored_, stored);
    const bool is_matrix = shape.size() == 2;
    if (tensors_.empty() || tensors_.back().name != name) {
      tensors_.push_back({.name = name,
                          .shape = shape,
                          .columns = is_matrix ? shape[1] : 1,
                          .is_transposed = is_matrix && transposes_});
      if (tensors_.back().is_transposed) tensors_.back().shape = {shape[1], shape[0]};
    } else {
      tensors_.back().shape[tensors_.back().is_transposed ? 1 : 0] += shape[0];
    }
    tensors_.back().row_blocks.push_back({StrCat(logical_, logical), shape[0]});
  }

  const Names& names_;
  const Architecture& model_;
  const v1::Args& args_;
  int64_t hidden_;
  // The prefixes of the stored and the logical names that `Add` is given.
  std::string stored_;
  std::string logical_;
  bool transposes_ = false;
  std::vector<StoredTensor> tensors_;
};

}  // namespace

int64_t StoredTensor::rows() const {
  int64_t total = 0;
  for (const RowBlock& block : row_blocks) total += block.rows;
  return total;
}

std::vector<StoredTensor::Strides> StoredTensor::StridesOfBlocks() const {
  const int64_t blocks = std::ssize(row_blocks) / stacked;
  const int64_t height = rows() / stacked;
  const int64_t row_stride = is_transposed ? 1 : columns;
  std::vector<Strides> all;
  for (int64_t index = 0, row = 0; index < std::ssize(row_blocks); ++index) {
    if (index % blocks == 0) row = 0;
    all.push_back({index / blocks * height * columns + row * row_stride,
                   (alternates ? blocks : 1) * row_stride, is_transposed ? height : 1});
    row += alternates ? 1 : row_blocks[index].rows;
  }
  return all;
}

std::vector<StoredTensor> OuterTensors(const Names& names, const Architecture& model) {
  return TensorList(names, model).Outer();
}

std::vector<StoredTensor> LayerTensors(const Names& names, const Architecture& model, int layer,
                                       Experts experts) {
  return TensorList(names, model).Layer(layer, experts);
}

std::string PredictionName(const Names& names, int layer) {
  return LayerPrefix(names, layer) + "eh_proj.weight";
}

std::string FusedExpertsName(const Names& names, int layer) {
  return LayerPrefix(names, layer) + "mlp.experts.gate_up_proj";
}

}  // namespace ballast::hugging_face
