#include "features/memory/step_memory.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <set>
#include <vector>

#include "layout/context_split.h"
#include "layout/pipeline.h"
#include "layout/scratch.h"

namespace ballast::features {
namespace {

double Real(int64_t value) { return static_cast<double>(value); }

// How many [tokens, experts] tensors a router saves: scores and probabilities, and for a z-loss
// also the logits. The balancing loss of conversations saves each token's counts.
double RouterTensors(const ModelConfig& model) {
  return 2 + Real(std::ranges::count(model.loss_terms, kZLoss.name, &LossTerm::name)) +
         (model.conversations
              ? Real(std::ranges::count(model.loss_terms, kAuxLoss.name, &LossTerm::name))
              : 0);
}

// A micro-batch of conversations is one sequence. At worst, each of its rows is the longest.
int64_t SequenceOf(const JobConfig& job, const v1::Facts& facts) {
  const ModelConfig& model = job.engine.model;
  if (!model.conversations) return model.seq_length;
  const int64_t row =
      facts.longest_row() > 0 ? facts.longest_row() : model.seq_length * (model.dpo ? 2 : 1);
  return layout::RoundUp(job.micro_batch_size * row,
                         int64_t{job.grid.tensor_parallel} * job.grid.context_parallel);
}

// The widths that tensor parallelism shards, as on its first rank, which has the largest shards.
struct LocalWidths {
  LocalWidths(const layout::ModelShape& shape, int ranks)
      : heads(layout::CeilDiv(shape.heads, ranks)),
        key_value_heads(layout::CeilDiv(shape.key_value_heads, ranks)),
        ffn(layout::CeilDiv(shape.ffn, ranks)),
        shared_ffn(layout::CeilDiv(shape.shared_ffn, ranks)),
        vocabulary(layout::CeilDiv(shape.vocabulary, ranks)) {}

  int64_t heads, key_value_heads, ffn, shared_ffn, vocabulary;
};

// The sizes of one micro-batch's tensors on one rank, in bytes.
class ActivationSizes {
 public:
  ActivationSizes(const JobConfig& job, const v1::Facts& facts, bool on_gpu, double imbalance)
      : model_(job.engine.model),
        shape_(model_.shape),
        on_gpu_(on_gpu),
        reference_(job.engine.reference_kernels),
        local_(shape_, job.grid.tensor_parallel),
        tensor_ranks_(job.grid.tensor_parallel),
        context_ranks_(job.grid.context_parallel),
        split_(job.grid.context_parallel, local_.heads, local_.key_value_heads),
        threads_(std::max(1, facts.threads())),
        sequence_(Real(SequenceOf(job, facts))),
        samples_(model_.conversations ? 1 : Real(job.micro_batch_size)),
        tokens_(samples_ * sequence_ / context_ranks_),
        own_tokens_(model_.sequence_parallel ? tokens_ / tensor_ranks_ : tokens_),
        element_(model_.bf16 ? 2 : 4),
        logit_element_(on_gpu || facts.multiplies_bf16() ? element_ : 4),
        expert_ranks_(job.grid.expert_parallel),
        hidden_(Rows(own_tokens_, shape_.hidden)),
        query_(Rows(tokens_, local_.heads * shape_.head_dim)),
        key_(Rows(tokens_, local_.key_value_heads * shape_.head_dim)),
        inputs_per_output_(layout::InputsPerOutput(shape_.activation)),
        router_tensors_(RouterTensors(model_)),
        sent_(shape_.has_experts() ? own_tokens_ * shape_.top_k : 0),
        received_(shape_.has_experts() ? Received(imbalance) : 0),
        dense_width_(
            std::max(local_.shared_ffn,
                     !shape_.has_experts() || !shape_.dense_layers.empty() ? local_.ffn : 0)) {}

  double hidden() const { return hidden_; }
  // The router's top-k indices, which are all that a recomputed layer saves beside its group's
  // input.
  double topk_indices() const { return sent_ * 8; }

  double HeldByLayer(int layer, bool recomputes_activation) const {
    // A layer saves the inputs of its two norms, of QKV, and of the MLP or router.
    // A prediction module adds those of three norms, of its projection, and its loss's gradient.
    const double stream =
        (4 + (shape_.branch_norms ? 2 : 0) + (layer >= shape_.main_layers() ? 6 : 0)) * hidden_;
    const double attention = HeldByAttention() + (on_gpu_ ? KeptByFusedAttention() : 0);
    return stream + attention + HeldByMlp(shape_.IsMoeLayer(layer), recomputes_activation);
  }

  double Transient(bool recomputes_activation, bool computes_loss) const {
    return std::max({computes_loss ? LossTransient() : 0,
                     ExchangeTransient() + (on_gpu_ ? GpuAttentionTransient()
                                                    : CpuAttentionTransient() -
                                                          LeastHeldByMlp(recomputes_activation)),
                     MlpTransient(recomputes_activation), on_gpu_ ? Fp32Copies() : 0,
                     reference_ ? ReferenceTransient() : 0}) +
           MatmulScratch() + 2 * hidden_ + RopeTable() + TensorParallelTransient() +
           RouterTransient();
  }

 private:
  double Rows(double rows, int64_t width) const { return rows * Real(width) * element_; }

  double HeldByMlp(bool has_experts, bool recomputes_activation) const {
    const double per_width = inputs_per_output_ + (recomputes_activation ? 0 : 1);
    if (!has_experts) return Rows(tokens_, local_.ffn) * per_width;
    const double mlps = Rows(received_, shape_.expert_ffn) + Rows(tokens_, local_.shared_ffn);
    // For each dispatched row there are two indices and a weight.
    const double router = own_tokens_ * shape_.experts * router_tensors_ * 4 + sent_ * (2 * 8 + 4);
    return mlps * per_width + router + HeldByDispatch() + (shape_.shared_gate ? hidden_ : 0);
  }

  // In either pass, a layer's MLP holds nothing while its attention runs.
  double LeastHeldByMlp(bool recomputes_activation) const {
    return std::min(
        HeldByMlp(shape_.has_experts(), recomputes_activation),
        HeldByMlp(shape_.has_experts() && shape_.dense_layers.empty(), recomputes_activation));
  }

  // Attention saves its queries, keys, values and output, and the inputs of its norms and
  // projections.
  double HeldByAttention() const {
    if (!shape_.latent) {
      const double normed = shape_.qk_norm_across_heads ? tensor_ranks_ : shape_.qk_norm ? 1 : 0;
      return (2 + normed) * (query_ + key_) + (shape_.output_gate ? 2 * query_ : 0);
    }
    const int64_t ranks = shape_.latent->q_lora_rank + shape_.latent->kv_lora_rank;
    return 2 * query_ + 2 * Rows(tokens_, local_.heads * shape_.value_head_dim()) +
           Rows(own_tokens_, ranks) * (shape_.qk_norm ? 2 : 1);
  }

  // The log-sum-exps, and under context parallelism the output from before its all-to-all.
  double KeptByFusedAttention() const {
    return tokens_ * Real(local_.heads) * 4 + (context_ranks_ > 1 ? query_ : 0);
  }

  // The keys that a context-parallel rank scores.
  double KeyShare() const {
    return Rows(samples_ * sequence_ * split_.KeysPerToken(),
                split_.KeyHeads(0).size() * shape_.head_dim);
  }

  // Attention's backward pass under context parallelism holds the output's gradient twice, and the
  // buffers of one all-to-all. Repeated keys and values arrive again, and so their gradients are
  // larger too.
  double ExchangeTransient() const {
    if (context_ranks_ == 1) return 0;
    return 2 * query_ + (split_.repeats_keys() ? 4 * KeyShare() - 2 * key_ : 0);
  }

  // Tensor parallelism needs the all-gathered input and the output for all tokens, and a
  // reduction's receive buffer.
  double TensorParallelTransient() const {
    return tensor_ranks_ > 1 ? 3 * Rows(tokens_, shape_.hidden) : 0;
  }

  // A balancing loss pads the router's scores to all the micro-batch's tokens.
  double RouterTransient() const {
    return tensor_ranks_ * context_ranks_ > 1 ? samples_ * sequence_ * shape_.experts * 4 : 0;
  }

  double LossRows() const {
    return std::min(tokens_, Real(layout::LossChunkRows(local_.vocabulary, on_gpu_)));
  }

  double LossTransient() const {
    const double logits = LossRows() * (model_.scales.logit_cap > 0 ? 3 : 1);
    // The trained tokens' hidden states are copied, and so is their gradient.
    const double copies = model_.conversations ? 2 * Rows(tokens_, shape_.hidden) : 0;
    // Each of the CPU's threads widens one row at a time.
    const double widened = on_gpu_ ? 0 : threads_ * 4;
    return copies + (logits * logit_element_ + widened) * Real(local_.vocabulary);
  }

  // The fused operators sum the queries' gradient in fp32, and make the keys' for each query head.
  // In fp32, documents are a dense mask.
  double GpuAttentionTransient() const {
    const bool dense_mask =
        !model_.bf16 && (model_.documents.reset_attention || split_.query_ranks() > 1 ||
                         model_.conversations || shape_.window > 0);
    // A cap takes the reference back end's blocks, and sinks an fp32 copy of the output.
    const double others = (model_.score_cap > 0 ? 512.0 * (1 << 20) : 0) +
                          (shape_.sinks != layout::Sinks::kNone ? 6 * query_ : 0);
    // With split queries, each query head's gradient spans more keys than it has queries.
    const double longer = 2 * (split_.query_ranks() - 1) * (model_.bf16 ? 1 : 2);
    const double masked_rows = samples_ * sequence_ / split_.query_ranks();
    return ((shape_.latent || !model_.bf16 ? 10 : 6) + longer) * query_ + 2 * key_ +
           (dense_mask ? masked_rows * sequence_ * 6 : 0) + others;
  }

  // A GPU computes the embedding's gradient and the router's in plain fp32 operations.
  double Fp32Copies() const { return tokens_ * Real(shape_.hidden) * 4 * 5; }

  // The reference back end copies its operands to fp32, and keeps several temporaries of that size.
  // Attention, dropout's hash and AdamW work on pieces.
  double ReferenceTransient() const {
    constexpr double kPieces = 512 << 20;
    const double hidden = Real(shape_.hidden);
    const double widest =
        std::max(received_ * Real(shape_.expert_ffn), tokens_ * Real(dense_width_)) *
        inputs_per_output_;
    return std::max({kPieces + 4 * query_,
                     (6 * LossRows() + 2 * hidden) * Real(local_.vocabulary) * 4,
                     (received_ + sent_) * hidden * 12, widest * 20, tokens_ * hidden * 48});
  }

  double CpuAttentionTransient() const {
    const double heads =
        (split_.query_ranks() > 1 ? 1 : samples_) * Real(split_.KeyHeads(0).size());
    const double busy = std::min(threads_, heads * std::ceil(sequence_ / layout::kQueriesPerBlock));
    // A thread holds five padded copies of a key head, and two more if threads share it.
    const int64_t copies = threads_ >= 2 * heads ? 7 : 5;
    const double per_thread =
        sequence_ * Real(copies * (shape_.head_dim + 16) + 2 * layout::kQueriesPerBlock) * 4;
    // Latent attention also joins and splits the parts of each head.
    return (query_ + 2 * key_) * (shape_.latent || shape_.qk_norm_across_heads ? 2 : 1) +
           busy * per_thread;
  }

  double Slots() const { return shape_.experts / expert_ranks_ + model_.spare_slots; }

  double Received(double imbalance) const {
    // On one GPU, the rows of dropped tokens take room too.
    if (on_gpu_ && expert_ranks_ == 1) return sent_;
    // Each token of the expert-parallel group visits an expert once at most.
    const double slots = Slots();
    const double most = own_tokens_ * expert_ranks_ * std::min<double>(shape_.top_k, slots);
    const double factor = model_.router.capacity_factor;
    // The ranks that share a micro-batch share its capacity, however unevenly.
    const double senders = std::max(expert_ranks_, samples_ * sequence_ / own_tokens_);
    const double capacity =
        factor > 0 ? std::ceil(sent_ / shape_.experts * factor) * senders * slots : most;
    return std::min({sent_ * imbalance, most, capacity});
  }

  // The tokens that arrive at this rank. Each of the group's does if one of its experts is here.
  double Arrivals() const {
    const double here = std::min(1.0, received_ / sent_ / expert_ranks_);
    return own_tokens_ * expert_ranks_ * (1 - std::pow(1 - here, shape_.top_k));
  }

  // The experts' outputs, and with expert parallelism the tokens that arrived, with their indices.
  double HeldByDispatch() const {
    if (expert_ranks_ == 1) return Rows(received_, shape_.hidden);
    const double indices = (Arrivals() * shape_.top_k * 20) + own_tokens_ * (expert_ranks_ + 1) * 8;
    return Rows((on_gpu_ ? received_ : sent_) + Arrivals(), shape_.hidden) + indices;
  }

  // An MLP holds the activation's output and its gradient at once, and the experts only one of
  // them. A recompute makes the output anew. A grouped GEMM on a GPU returns all its experts'
  // weight gradients before they are added.
  double MlpTransient(bool recomputes_activation) const {
    const double recomputed = recomputes_activation ? 1 : 0;
    const double activations = std::max(Rows(received_, shape_.expert_ffn) * recomputed,
                                        Rows(tokens_, dense_width_) * (1 + recomputed));
    if (!shape_.has_experts()) return activations;
    const double exchanged = expert_ranks_ > 1 ? Rows(received_ + sent_, shape_.hidden) : hidden_;
    const double weight_gradients =
        on_gpu_ ? Rows(Slots() * inputs_per_output_ * Real(shape_.expert_ffn), shape_.hidden) : 0;
    // An expert's adapter makes its term apart, and then adds it.
    const double adapted =
        shape_.lora ? Rows(received_, std::max(shape_.hidden, 2 * shape_.expert_ffn)) : 0;
    return activations + exchanged + weight_gradients + adapted +
           (local_.shared_ffn > 0 ? 2 * hidden_ : 0);
  }

  double MatmulScratch() const { return on_gpu_ ? 0 : threads_ * layout::kMatmulScratchBytes; }

  double RopeTable() const {
    const double tables = (model_.dpo ? 2 : 1) * (model_.window_rope ? 2 : 1);
    return shape_.rotary ? Real(model_.seq_length * shape_.head_dim) * 4 * tables : 0;
  }

  const ModelConfig& model_;
  const layout::ModelShape& shape_;
  bool on_gpu_;
  bool reference_;  // The job uses the reference back end.
  LocalWidths local_;
  double tensor_ranks_, context_ranks_;
  layout::ContextSplit split_;
  double threads_, sequence_, samples_;
  double tokens_;      // Those of this context-parallel rank.
  double own_tokens_;  // The tokens that this rank holds outside attention and the MLP.
  double element_;     // The bytes of one activation element.
  double logit_element_;
  double expert_ranks_;
  double hidden_, query_, key_;
  double inputs_per_output_, router_tensors_;
  double sent_;          // The token rows that this rank dispatches to experts.
  double received_;      // The token rows that this rank's experts process.
  int64_t dense_width_;  // The width of the widest MLP that every token passes through.
};

// What one micro-batch saves in one model chunk.
struct Held {
  double waiting = 0;  // It is held between the forward and the backward pass.
  double most = 0;     // The peak at any time, including during a recompute.
};

Held HeldByChunk(const layout::ModelChunk& chunk, const ActivationSizes& sizes,
                 const std::vector<layout::Range>& recomputed_groups,
                 const std::set<int>& recomputes_activation) {
  const auto held_by = [&](layout::Range layers) {
    double bytes = 0;
    for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
      bytes += sizes.HeldByLayer(layer, recomputes_activation.contains(layer));
    }
    return bytes;
  };
  // The recomputed groups come first, so those after a group are freed before it is recomputed.
  Held held;
  layout::Range plain = chunk.layers;
  for (const layout::Range group : recomputed_groups) {
    if (!chunk.layers.Contains(group.begin)) continue;
    // The three hidden states are the group's input, its output and the gradient that waits for it.
    held.most = std::max(held.most, held.waiting + held_by(group) + 3 * sizes.hidden());
    held.waiting += sizes.hidden() + Real(group.size()) * sizes.topk_indices();
    plain.begin = group.end;
  }
  const double final_norm = chunk.is_last ? sizes.hidden() : 0;
  held.waiting += held_by(plain) + final_norm;
  const double output = sizes.hidden();
  held.most = std::max(held.most, held.waiting + output);
  return held;
}

}  // namespace

StepMemory EstimateStep(const JobConfig& job, const v1::Facts& facts, bool on_gpu, int stage,
                        double imbalance) {
  const ModelConfig& model = job.engine.model;
  const layout::RankGrid& grid = job.grid;
  const ActivationSizes sizes(job, facts, on_gpu, imbalance);
  const std::set<int>& recomputes_activation = model.layers_recomputing_activation;
  const std::vector<layout::ModelChunk> chunks =
      layout::ChunksOfStage(model.shape.layers, job.engine.layout.chunk_layers, grid.stages, stage);
  std::vector<Held> by_chunk;
  by_chunk.reserve(chunks.size());
  for (const layout::ModelChunk& chunk : chunks) {
    by_chunk.push_back(HeldByChunk(chunk, sizes, model.recomputed_groups, recomputes_activation));
  }

  // After four rounds of micro-batches the schedule only repeats itself.
  const int64_t micro_batches = job.global_batch_size / job.micro_batch_size / grid.data_parallel();
  const layout::PipelineSchedule schedule{grid.stages, stage, static_cast<int>(chunks.size()),
                                          std::min(micro_batches, int64_t{4} * grid.stages)};
  double waiting = 0;
  double most = 0;
  for (int64_t index = 0; index < schedule.size(); ++index) {
    const layout::PipelineOp operation = schedule[index];
    const Held& held = by_chunk[operation.chunk];
    if (!operation.is_forward) waiting -= held.waiting;
    most = std::max(most, waiting + held.most);
    if (operation.is_forward) waiting += held.waiting;
  }
  // These are the outputs and gradients that an adjacent stage has not yet received.
  const double unsent = grid.stages > 1 ? 2 * grid.stages * sizes.hidden() : 0;
  return {most, sizes.Transient(!recomputes_activation.empty(), chunks.back().is_last) + unsent};
}

}  // namespace ballast::features
