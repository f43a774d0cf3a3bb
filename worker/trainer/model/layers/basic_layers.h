#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "plan/config/model.h"
#include "worker/trainer/distributed/tensor_parallel_group.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/kernels/random.h"
#include "worker/trainer/model/layers/forward_context.h"
#include "worker/trainer/params/parameters.h"

// The small layers. A layer must outlive the backward passes of its outputs.
namespace ballast::model {

// Split by outputs, it takes a rank's own rows to its own columns of all rows. Split by inputs, it
// takes those back. The layout says which it is, if either.
class Linear {
 public:
  Linear(const params::ParameterStore& store, const std::string& name,
         distributed::TensorParallelGroup group = {});

  at::Tensor Forward(const at::Tensor& input) const;
  // Multiplies in fp32 whatever the model's type is, and keeps that precision.
  at::Tensor ForwardInFp32(const at::Tensor& input) const;

  // The two halves of `Forward`, for layers that record a larger operation. No graph is involved.
  at::Tensor Apply(const at::Tensor& input, at::ScalarType type) const;
  at::Tensor Backward(const at::Tensor& input, const at::Tensor& output_gradient) const;

 private:
  at::Tensor Record(const at::Tensor& input, at::ScalarType type) const;

  params::Parameter weight_;
  params::Parameter bias_;
  // The group on the side at which the hidden states are, and a rank alone on the other.
  distributed::TensorParallelGroup input_side_;
  distributed::TensorParallelGroup output_side_;
};

// Normalizes the last dimension.
class Norm {
 public:
  Norm(const params::ParameterStore& store, const std::string& name, const ModelConfig& config);

  at::Tensor Forward(const at::Tensor& input) const;

 private:
  kernels::NormSpec spec_;
  params::Parameter weight_;
  params::Parameter bias_;
};

// One place in the model at which values are dropped.
class DropoutSite {
 public:
  DropoutSite(const ModelConfig& config, const std::string& name, double rate)
      : rate_(rate), key_(config.Key("dropout").With(name)) {}

  // For a tensor whose first row is the micro-batch's `first_row`-th.
  kernels::Dropout MaskOf(const ForwardContext& context, int64_t first_row) const {
    return {context.training ? rate_ : 0, key_,
            context.first_sample * context.sequence + first_row};
  }

  // residual + dropout(branch).
  at::Tensor AddToResidual(const at::Tensor& branch, const at::Tensor& residual,
                           const ForwardContext& context) const;

 private:
  double rate_;
  layout::RandomKey key_;
};

// Each rank of the group looks up its own share of the vocabulary.
class Embedding {
 public:
  Embedding(const params::ParameterStore& store, const ModelConfig& config,
            distributed::TensorParallelGroup group);

  // `tokens` is [samples, sequence].
  at::Tensor Forward(const at::Tensor& tokens, const ForwardContext& context) const;

 private:
  distributed::TensorParallelGroup group_;
  layout::Range vocabulary_;
  Scales scales_;
  params::Parameter words_;
  params::Parameter positions_;
  DropoutSite dropout_;
};

}  // namespace ballast::model
