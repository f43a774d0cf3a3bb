#pragma once

#include <optional>
#include <string>

#include "worker/trainer/model/basic_layers.h"
#include "worker/trainer/model/graph.h"

// The ways from hidden states to this rank's queries, keys and values, which `Forward` returns in
// that order and not yet rotated, each as a contiguous [samples, sequence, heads, channels].
namespace ballast::model {

// One matrix for all three. Adjacent query heads may share a key and a value.
class HeadProjections {
 public:
  HeadProjections(const ParameterStore& store, const std::string& name, const ModelConfig& config,
                  parallel::TensorGroup group);

  Tensors Forward(const at::Tensor& hidden, const Pass& pass) const;

 private:
  at::Tensor Normalized(const at::Tensor& heads, const Norm& norm) const;

  parallel::TensorGroup group_;
  int64_t heads_;
  int64_t key_value_heads_;
  int64_t head_size_;
  bool norms_span_heads_;
  Linear qkv_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
};

// Through the low-rank latents of `layout::LatentAttention`.
class LatentProjections {
 public:
  LatentProjections(const ParameterStore& store, const std::string& name, const ModelConfig& config,
                    parallel::TensorGroup group);

  Tensors Forward(const at::Tensor& hidden, const Pass& pass) const;

 private:
  parallel::TensorGroup group_;
  int64_t heads_;
  layout::LatentAttention sizes_;
  std::optional<Linear> query_down_;
  std::optional<Norm> query_norm_;
  Linear query_;
  Linear key_value_down_;
  std::optional<Norm> key_norm_;
  Linear key_value_;
};

}  // namespace ballast::model
