#pragma once

#include <string>

#include "worker/trainer/params/parameters.h"

namespace ballast::model {

// The LoRA adapter of one linear layer: y += scale * (x A^T) B^T. Under tensor parallelism it works
// on the same shards as the layer's own matmul, so it needs no collective of its own. Its backward
// pass computes x A^T again, which costs little and saves no activation. For a layer without an
// adapter, every call does nothing.
class LoraAdapter {
 public:
  LoraAdapter(const params::ParameterStore& store, const std::string& name);

  // Both passes must have these in use.
  const params::Parameter& a() const { return a_; }
  const params::Parameter& b() const { return b_; }

  // `input` is [rows, in], and `output` is [rows, out].
  void AddOutput(const at::Tensor& input, const at::Tensor& output) const;
  // Adds to the gradients of A and B, and to `input_gradient`.
  void Backward(const at::Tensor& input, const at::Tensor& output_gradient,
                const at::Tensor& input_gradient) const;
  void GradientsDone() const;

 private:
  // scale * x A^T: [rows, the parts' ranks]
  at::Tensor Down(const at::Tensor& input) const;

  params::AdapterShape shape_;
  params::Parameter a_;
  params::Parameter b_;
};

// A view of a range of a matrix's columns.
inline at::Tensor ColumnsOf(const at::Tensor& matrix, layout::Range range) {
  return matrix.slice(1, range.begin, range.end);
}

}  // namespace ballast::model
