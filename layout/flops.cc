#include "layout/flops.h"

#include <algorithm>

namespace ballast::layout {
namespace {

int64_t AttentionWeights(const ModelShape& shape) {
  const int64_t queries = shape.heads * shape.head_dim;
  const int64_t output = shape.heads * shape.value_head_dim() * shape.hidden;
  if (!shape.latent)
    return shape.hidden * ((shape.output_gate ? 2 : 1) * queries +
                           2 * shape.key_value_heads * shape.head_dim) +
           output;
  const auto& [q_rank, kv_rank, nope_dim, value_dim] = *shape.latent;
  return (q_rank > 0 ? q_rank * (shape.hidden + queries) : shape.hidden * queries) +
         shape.hidden * (kv_rank + shape.head_dim - nope_dim) +
         kv_rank * shape.heads * (nope_dim + value_dim) + output;
}

}  // namespace

// A query sees half the sequence on average, and a window cuts off that triangle's corner.
double AttentionFlops(const ModelShape& shape, int layer, double sequence) {
  const auto window = static_cast<double>(shape.WindowOf(layer));
  const double keys =
      window > 0 && window < sequence ? window - window * window / (2 * sequence) : sequence / 2;
  return 2 * static_cast<double>(shape.heads * (shape.head_dim + shape.value_head_dim())) * keys;
}

double TrainingFlopsPerToken(const ModelShape& shape, int64_t sequence) {
  // These count the forward pass's multiply-adds.
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  double scores = 0;
  double total =
      real(shape.hidden * shape.vocabulary) +
      real(shape.prediction_layers * shape.hidden * (2 * shape.hidden + shape.vocabulary));
  for (int layer = 0; layer < shape.layers; ++layer) {
    const int64_t ffn =
        shape.IsMoeLayer(layer) ? shape.top_k * shape.expert_ffn + shape.shared_ffn : shape.ffn;
    scores += AttentionFlops(shape, layer, real(sequence)) / 2;
    total += real(AttentionWeights(shape) +
                  shape.hidden * ffn * (InputsPerOutput(shape.activation) + 1));
  }
  // Each is two operations, and the backward pass has twice as many. A frozen matrix has no
  // gradient of its own, and its adapter is too small to count.
  return (shape.lora ? 4 : 6) * total + 6 * scores;
}

}  // namespace ballast::layout
