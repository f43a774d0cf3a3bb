#include "features/memory/step_memory.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "layout/pipeline.h"
#include "layout/scratch.h"
#include "plan/read.h"

namespace ballast::features {
namespace {

double Real(int64_t value) { return static_cast<double>(value); }

// Of a value for each token and expert: scores and probabilities, and the logits for a z-loss.
double RouterTensors(const v1::RouterPatch& router) { return router.z_loss_weight() > 0 ? 3 : 2; }

// The first rank of a tensor group has the largest share of each width.
layout::ModelShape LocalShape(const v1::Plan& plan) {
  layout::ModelShape shape = plan::ShapeOf(plan);
  const int ranks = plan::GridOf(plan, 0).tensor_parallel;
  for (int64_t* width :
       {&shape.heads, &shape.key_value_heads, &shape.ffn, &shape.shared_ffn, &shape.vocabulary}) {
    *width = layout::CeilDiv(*width, ranks);
  }
  return shape;
}

// The sizes of a micro-batch's tensors.
class Sizes {
 public:
  Sizes(const v1::Plan& plan, const v1::Facts& facts, double imbalance)
      : shape_(LocalShape(plan)),
        tensor_ranks_(plan::GridOf(plan, 0).tensor_parallel),
        threads_(std::max(1, facts.threads())),
        sequence_(plan.args().seq_length()),
        samples_(plan.args().micro_batch_size()),
        tokens_(samples_ * sequence_),
        own_tokens_(SplitsSequence(plan) ? tokens_ / tensor_ranks_ : tokens_),
        element_(plan.args().bf16() ? 2 : 4),
        expert_ranks_(plan.args().expert_model_parallel_size()),
        hidden_(Rows(own_tokens_, shape_.hidden)),
        query_(Rows(tokens_, shape_.heads * shape_.head_dim)),
        key_(Rows(tokens_, shape_.key_value_heads * shape_.head_dim)),
        inputs_per_output_(layout::InputsPerOutput(shape_.activation)),
        router_tensors_(RouterTensors(PatchOrEmpty(plan, v1::Patch::kRouter).router())),
        sent_(shape_.has_experts() ? own_tokens_ * shape_.top_k : 0),
        received_(shape_.has_experts() ? Received(plan, imbalance) : 0),
        // The widest MLP that every token passes through.
        dense_width_(std::max(shape_.shared_ffn,
                              std::ssize(shape_.ExpertLayers()) < shape_.layers ? shape_.ffn : 0)),
        caps_logits_(plan.args().has_output_logit_softcapping()) {}

  double hidden() const { return hidden_; }
  // All that a recomputed layer keeps beside its group's input.
  double choices() const { return sent_ * 8; }

  double HeldByLayer(int layer, bool recomputes_activation) const {
    // The inputs of the two norms, of QKV, and of the MLP or router.
    const double stream = 4 * hidden_;
    const double attention = HeldByAttention();
    const double per_width = inputs_per_output_ + (recomputes_activation ? 0 : 1);
    if (!shape_.HasExperts(layer))
      return stream + attention + Rows(tokens_, shape_.ffn) * per_width;
    const double mlps = Rows(received_, shape_.expert_ffn) + Rows(tokens_, shape_.shared_ffn);
    // For each row there are three indices and a weight.
    const double router = own_tokens_ * shape_.experts * router_tensors_ * 4 + sent_ * (3 * 8 + 4);
    return stream + attention + mlps * per_width + router + Rows(received_ + sent_, shape_.hidden) +
           (shape_.shared_gate ? hidden_ : 0);
  }

  double Transient(bool recomputes_activation, bool scores) const {
    return std::max({scores ? LossTransient() : 0, AttentionTransient(),
                     MlpTransient(recomputes_activation)}) +
           ProductScratch() + 2 * hidden_ + RotaryTable() + TensorGroupTransient();
  }

 private:
  double Rows(double rows, int64_t width) const { return rows * Real(width) * element_; }

  // Queries, keys, values and the context, with the inputs of what makes them.
  double HeldByAttention() const {
    if (!shape_.latent) {
      const double normed = shape_.qk_norm_across_heads ? tensor_ranks_ : shape_.qk_norm ? 1 : 0;
      return (2 + normed) * (query_ + key_);
    }
    const int64_t ranks = shape_.latent->q_lora_rank + shape_.latent->kv_lora_rank;
    return 2 * query_ + 2 * Rows(tokens_, shape_.heads * shape_.value_head_dim()) +
           Rows(own_tokens_, ranks) * (shape_.qk_norm ? 2 : 1);
  }

  // All tokens' rows as they come in and go out, the others' terms of a sum, and a router's scores.
  double TensorGroupTransient() const {
    return tensor_ranks_ > 1 ? 3 * Rows(tokens_, shape_.hidden) + tokens_ * shape_.experts * 4 : 0;
  }

  double LossTransient() const {
    const double rows = std::min(tokens_, Real(layout::LossChunkRows(shape_.vocabulary)));
    return (rows * (caps_logits_ ? 3 : 1) + threads_) * Real(shape_.vocabulary) * 4;
  }

  double AttentionTransient() const {
    const double heads = samples_ * Real(shape_.key_value_heads);
    const double busy = std::min(threads_, heads * std::ceil(sequence_ / layout::kQueriesPerBlock));
    // Five padded copies of a key head, and two more if threads share it.
    const int64_t copies = threads_ >= 2 * heads ? 7 : 5;
    const double per_thread =
        sequence_ * Real(copies * (shape_.head_dim + 16) + 2 * layout::kQueriesPerBlock) * 4;
    // Latent attention also joins and splits the parts of each head.
    return (query_ + 2 * key_) * (shape_.latent || shape_.qk_norm_across_heads ? 2 : 1) +
           busy * per_thread;
  }

  double Received(const v1::Plan& plan, double imbalance) const {
    // Each token of the group visits an expert once at most.
    const double slots = shape_.experts / expert_ranks_ + SpareSlotsOf(plan);
    const double most = own_tokens_ * expert_ranks_ * std::min<double>(shape_.top_k, slots);
    const double factor = PatchOrEmpty(plan, v1::Patch::kRouter).router().capacity_factor();
    const double room =
        factor > 0 ? std::ceil(sent_ / shape_.experts * factor) * expert_ranks_ * slots : most;
    return std::min({sent_ * imbalance, most, room});
  }

  // The activation's gradient replaces its output, unless that was never kept.
  double MlpTransient(bool recomputes_activation) const {
    const double busiest_expert = std::min(received_, own_tokens_ * expert_ranks_);
    const double widest =
        std::max(Rows(busiest_expert, shape_.expert_ffn), Rows(tokens_, dense_width_));
    return std::max(Rows(received_ + sent_, shape_.hidden),
                    widest * (inputs_per_output_ + (recomputes_activation ? 1 : 0))) +
           (shape_.shared_ffn > 0 ? 2 * hidden_ : 0);
  }

  double ProductScratch() const { return threads_ * layout::kMatmulScratchBytes; }

  double RotaryTable() const { return shape_.rotary ? sequence_ * Real(shape_.head_dim) * 4 : 0; }

  layout::ModelShape shape_;
  double tensor_ranks_, threads_, sequence_, samples_, tokens_, own_tokens_, element_,
      expert_ranks_;
  double hidden_, query_, key_;
  double inputs_per_output_, router_tensors_;
  double sent_, received_;  // Rows to any expert, and rows through this rank's experts.
  int64_t dense_width_;
  bool caps_logits_;
};

// What one micro-batch keeps in one chunk.
struct Held {
  double waiting = 0;  // For its backward pass.
  double most = 0;     // At any time, a rerun included.
};

Held HeldByChunk(const layout::ModelChunk& chunk, const Sizes& sizes,
                 const std::vector<layout::Range>& recomputed_groups,
                 const std::set<int>& recomputes_activation) {
  const auto held_by = [&](layout::Range layers) {
    double bytes = 0;
    for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
      bytes += sizes.HeldByLayer(layer, recomputes_activation.contains(layer));
    }
    return bytes;
  };
  // The recomputed groups come first, so those after a group are freed by the time it reruns.
  Held held;
  layout::Range plain = chunk.layers;
  for (const layout::Range group : recomputed_groups) {
    if (!chunk.layers.Contains(group.begin)) continue;
    // With its output, and the gradient that it waits to pass on.
    held.most = std::max(held.most, held.waiting + held_by(group) + 3 * sizes.hidden());
    held.waiting += sizes.hidden() + Real(group.size()) * sizes.choices();
    plain.begin = group.end;
  }
  const double final_norm = chunk.is_last ? sizes.hidden() : 0;
  held.waiting += held_by(plain) + final_norm;
  const double output = sizes.hidden();
  held.most = std::max(held.most, held.waiting + output);
  return held;
}

}  // namespace

StepMemory EstimateStep(const v1::Plan& plan, const v1::Facts& facts, int stage, double imbalance) {
  const v1::Args& args = plan.args();
  const layout::RankGrid grid = plan::GridOf(plan, 0);
  const Sizes sizes(plan, facts, imbalance);
  const std::set<int> recomputes_activation = LayersRecomputingActivation(plan);
  const std::vector<layout::Range> groups = RecomputedGroups(plan);
  const std::vector<layout::ModelChunk> chunks = layout::ChunksOfStage(
      plan::ShapeOf(plan).layers, LayoutOptionsOf(plan).chunk_layers, grid.stages, stage);
  std::vector<Held> by_chunk;
  by_chunk.reserve(chunks.size());
  for (const layout::ModelChunk& chunk : chunks) {
    by_chunk.push_back(HeldByChunk(chunk, sizes, groups, recomputes_activation));
  }

  // After four rounds of micro-batches the schedule only repeats itself.
  const int micro_batches =
      args.global_batch_size() / args.micro_batch_size() / grid.data_parallel();
  const layout::PipelineSchedule schedule{grid.stages, stage, static_cast<int>(chunks.size()),
                                          std::min(micro_batches, 4 * grid.stages)};
  double waiting = 0;
  double most = 0;
  for (int64_t index = 0; index < schedule.size(); ++index) {
    const layout::PipelineOp operation = schedule[index];
    const Held& held = by_chunk[operation.chunk];
    if (!operation.is_forward) waiting -= held.waiting;
    most = std::max(most, waiting + held.most);
    if (operation.is_forward) waiting += held.waiting;
  }
  // Outputs and gradients that a neighbour has yet to take.
  const double unsent = grid.stages > 1 ? 2 * grid.stages * sizes.hidden() : 0;
  return {most, sizes.Transient(!recomputes_activation.empty(), chunks.back().is_last) + unsent};
}

}  // namespace ballast::features
