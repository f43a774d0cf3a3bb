#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <utility>

#include "worker/trainer/kernels/args/row_groups.h"

namespace ballast::model {

// The tokens that a rank's experts are to process, and the rows that they take in the experts'
// input.
struct ExpertBatch {
  at::Tensor tokens;                 // [tokens, hidden]
  at::Tensor weights;                // fp32 [tokens, top_k]: the routing weights.
  kernels::Permutation permutation;  // Its groups are this rank's slots.
  int64_t rows = 0;                  // It is at least the end of the last group.

  // [tokens, hidden] -> [rows, hidden]. `factors` is `weights`, or undefined for factors of 1.
  at::Tensor Permuted(const at::Tensor& by_token, const at::Tensor& factors) const;
};

// Returns each token's weighted sum of its rows, as `kernels::Combine` computes it, in a new
// tensor.
at::Tensor Combined(const at::Tensor& rows, const at::Tensor& row_of, const at::Tensor& weights);

// One micro-batch's way to the experts and back. The calls come in the order in which they are
// declared. Tokens may still be travelling when it is constructed, and gradients when
// `StartReturningGradients` returns, so that the caller can compute something else meanwhile.
class Dispatch {
 public:
  struct Gradients {
    at::Tensor hidden;   // [local_tokens, hidden]
    at::Tensor weights;  // [local_tokens, top_k]
  };

  virtual ~Dispatch() = default;

  // The result stays valid until `StartReturningGradients`.
  virtual const ExpertBatch& WaitForTokens() = 0;
  // Takes the experts' outputs, [rows, hidden]. Returns their weighted sums, [local_tokens,
  // hidden].
  virtual at::Tensor Combine(at::Tensor outputs) = 0;

  // Takes the gradient of those sums, and returns that of the experts' outputs.
  virtual at::Tensor CombineBackward(const at::Tensor& gradient) = 0;
  // Takes the gradient of the experts' inputs.
  virtual void StartReturningGradients(at::Tensor input_gradient) = 0;
  virtual Gradients WaitForGradients() = 0;
};

// Without expert parallelism, tokens are only permuted.
class LocalDispatch final : public Dispatch {
 public:
  explicit LocalDispatch(ExpertBatch batch) : batch_(std::move(batch)) {}

  const ExpertBatch& WaitForTokens() override { return batch_; }
  at::Tensor Combine(at::Tensor outputs) override;
  at::Tensor CombineBackward(const at::Tensor& gradient) override;
  void StartReturningGradients(at::Tensor input_gradient) override;
  Gradients WaitForGradients() override { return std::exchange(gradients_, {}); }

 private:
  ExpertBatch batch_;
  at::Tensor outputs_;
  Gradients gradients_;
};

}  // namespace ballast::model
