#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "layout/range.h"
#include "worker/trainer/distributed/context_parallel_group.h"
#include "worker/trainer/kernels/args/attention.h"
#include "worker/trainer/model/layers/losses.h"
#include "worker/trainer/model/layers/moe_stats.h"

// The shapes in model code use these names, beside those of `layout::ModelShape`:
//
//   samples, sequence  the micro-batch size and the sequence length
//   tokens             samples * sequence: a row for each token, one sample after another
//   tp, cp             the tensor- and context-parallel sizes
//   local_tokens       tokens / cp, and under sequence parallelism tokens / cp / tp
//
// Under context parallelism a layer's own `tokens` are the rank's shard of them, as one sample.
namespace ballast::model {

// For each MoE layer, the experts that its router chose: [local_tokens, top_k].
using ExpertChoices = std::map<int, at::Tensor>;

// Conversations, laid end to end as the one sample of a micro-batch. Megatron calls this THD.
struct PackedSamples {
  std::vector<int64_t> lengths;
  std::vector<int64_t> label_counts;  // How many of each one's tokens are trained.
  int64_t tokens = 0;                 // Their sum. Any further rows are padding.
  int64_t first_token = 0;            // The first token's number in the whole job, for dropout.
  at::Tensor label_rows;              // int64 [labels]: the rows that predict a trained token.
  at::Tensor labels;                  // int64 [labels]: those tokens.
  layout::Range own_labels;           // Those whose rows are in this context-parallel rank's shard.
  // The factor by which one label's loss, or under DPO one pair's, enters the step's.
  double weight = 1;
};

// For each attention layer, by name, the keys after RoPE and the values of the tokens so far.
struct KvCache {
  struct Layer {
    at::Tensor keys;  // Both are [1, key_value_heads, capacity, head_dim].
    at::Tensor values;
  };

  int64_t capacity = 0;
  int64_t length = 0;  // The tokens before this pass, which has only one unless this is 0.
  std::map<std::string, Layer> layers;
};

// What the layers need to know about the micro-batch that they are running.
struct ForwardContext {
  int64_t samples = 0;
  int64_t sequence = 0;
  int64_t first_sample = 0;  // The first sample's index in the whole job. It seeds dropout.
  int64_t first_row = 0;     // The first of this rank's `local_tokens`.
  distributed::ContextParallelGroup context_group;
  // These three are undefined unless `MarkDocuments` sets them.
  kernels::Documents documents;  // Attention stays within each of them.
  at::Tensor positions;          // [tokens]: the position ids.
  at::Tensor loss_mask;          // [tokens]: it is true for the tokens that count in the loss.
  int64_t masked_tokens = 0;     // How many tokens the loss mask leaves out.
  std::shared_ptr<const PackedSamples> packed;  // It is null for text.
  KvCache* kv_cache = nullptr;                  // It is set only in generation.
  bool training = false;
  bool starts_step = true;  // This is the step's first micro-batch.
  bool ends_step = true;    // This is the step's last micro-batch.
  double loss_weight = 0;   // The factor by which this micro-batch's mean losses enter the step's.
  // Where the layers add their loss terms, and their statistics by layer. Either may be null, and
  // a recompute adds no loss and counts no token.
  Losses* losses = nullptr;
  MoeStats* moe_stats = nullptr;
  // If it is set, the routers save their choices here, and reuse them in a recompute.
  std::shared_ptr<ExpertChoices> expert_choices;
  bool is_recompute = false;
  // If it is set, it is called after each forward pass or recompute, while all the activations that
  // were saved for the backward pass are alive.
  std::function<void()> on_graph_built;

  int64_t tokens() const { return samples * sequence; }
  layout::Range shard() const { return context_group.Shard(tokens()); }
  // [tokens, ...] -> [tokens / cp, ...]. An undefined tensor stays so.
  at::Tensor ShardOf(const at::Tensor& all) const {
    return all.defined() ? all.narrow(0, shard().begin, shard().size()) : all;
  }
  // [tokens / cp, heads * head_dim] -> [samples, sequence, heads, head_dim]. One size may be -1.
  at::Tensor ByHead(const at::Tensor& rows, int64_t heads, int64_t head_dim) const {
    return context_group.size() > 1 ? rows.view({1, shard().size(), heads, head_dim})
                                    : rows.view({samples, sequence, heads, head_dim});
  }
  int64_t first_token() const { return packed ? packed->first_token : first_sample * sequence; }
  // How many of this rank's `rows` are padding. They are the last.
  int64_t Padding(int64_t rows) const {
    return packed ? std::clamp<int64_t>(first_row + rows - packed->tokens, 0, rows) : 0;
  }
};

}  // namespace ballast::model
