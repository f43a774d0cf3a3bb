#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "plan/config/loss_terms.h"

namespace ballast::model {

// One rank's running sum of each loss term, without the term's coefficient. The sums are in fp64
// and stay on the device until they are read.
class Losses {
 public:
  // Every sum starts at 0.
  Losses(std::vector<LossTerm> terms, at::Device device);

  // Adds a scalar to the sum of the term with that name, which must be one of the terms. It records
  // no gradient and does not wait for the device.
  void Add(const LossTerm& term, const at::Tensor& value) const;

  // Counts a micro-batch's tokens, of which a loss mask leaves out `masked`.
  void CountTokens(int64_t tokens, int64_t masked) {
    tokens_ += tokens;
    masked_tokens_ += masked;
  }
  int64_t tokens() const { return tokens_; }
  int64_t masked_tokens() const { return masked_tokens_; }

  // Turns the sums into means: multiplies all by `micro_batch_weight`, and then divides each
  // `per_moe_layer` term by the number of MoE layers, if there are any.
  void Scale(double micro_batch_weight, int64_t moe_layers) const;

  // Copies the values to the host, in the terms' order. It waits for the device.
  std::vector<double> Read() const;

 private:
  std::vector<LossTerm> terms_;
  at::Tensor values_;  // [terms]
  int64_t tokens_ = 0;
  int64_t masked_tokens_ = 0;
};

}  // namespace ballast::model
