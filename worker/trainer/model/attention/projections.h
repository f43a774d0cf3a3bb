#pragma once

#include <optional>
#include <string>

#include "worker/trainer/model/layers/autograd.h"
#include "worker/trainer/model/layers/basic_layers.h"

// The ways from hidden states to this rank's queries, keys and values, which `Forward` returns in
// that order and not yet rotated, each as a contiguous [samples, sequence, heads, channels].
namespace ballast::model {

// One matrix for all three. Adjacent query heads may share a key and a value.
class HeadProjections {
 public:
  HeadProjections(const params::ParameterStore& store, const std::string& name,
                  const ModelConfig& config, distributed::TensorParallelGroup group);

  Tensors Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  at::Tensor Normalized(const at::Tensor& heads, const Norm& norm) const;

  distributed::TensorParallelGroup group_;
  int64_t heads_;
  int64_t key_value_heads_;
  int64_t head_dim_;
  bool norms_span_heads_;
  Linear qkv_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
};

// Through the low-rank latents of `layout::LatentAttention`.
class LatentProjections {
 public:
  LatentProjections(const params::ParameterStore& store, const std::string& name,
                    const ModelConfig& config, distributed::TensorParallelGroup group);

  Tensors Forward(const at::Tensor& hidden, const ForwardContext& context) const;

 private:
  distributed::TensorParallelGroup group_;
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
