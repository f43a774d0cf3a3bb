#include "features/step_memory.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/plan_layout.h"
#include "layout/scratch.h"

namespace ballast::features {
namespace {

double Real(int64_t value) { return static_cast<double>(value); }

// Of a value for each token and expert: scores and probabilities, and the logits for a z-loss.
double RouterTensors(const v1::RouterPatch& router) { return router.z_loss_weight() > 0 ? 3 : 2; }

// The sizes of a micro-batch's tensors.
class Sizes {
 public:
  Sizes(const v1::Plan& plan, const v1::Facts& facts, double imbalance)
      : shape_(ShapeOf(plan)),
        threads_(std::max(1, facts.threads())),
        sequence_(plan.args().seq_length()),
        samples_(plan.args().micro_batch_size()),
        tokens_(samples_ * sequence_),
        element_(plan.args().bf16() ? 2 : 4),
        expert_ranks_(plan.args().expert_model_parallel_size()),
        hidden_(Rows(tokens_, shape_.hidden)),
        query_(Rows(tokens_, shape_.heads * shape_.head_size)),
        key_(Rows(tokens_, shape_.key_value_heads * shape_.head_size)),
        inputs_per_output_(layout::InputsPerOutput(shape_.activation)),
        router_tensors_(RouterTensors(PatchOrEmpty(plan, v1::Patch::kRouter).router())),
        sent_(shape_.has_experts() ? tokens_ * shape_.top_k : 0),
        received_(shape_.has_experts() ? Received(plan, imbalance) : 0),
        // The widest MLP that every token passes through.
        dense_width_(std::max(shape_.shared_ffn,
                              std::ssize(shape_.ExpertLayers()) < shape_.layers ? shape_.ffn : 0)) {
  }

  double hidden() const { return hidden_; }
  // All that a recomputed layer keeps beside its group's input.
  double choices() const { return sent_ * 8; }

  double HeldByLayer(int layer, bool recomputes_activation) const {
    // The inputs of the two norms, of QKV, and of the MLP or router.
    const double stream = 4 * hidden_;
    const double attention = 2 * query_ + 2 * key_ + (shape_.qk_norm ? query_ + key_ : 0);
    const double per_width = inputs_per_output_ + (recomputes_activation ? 0 : 1);
    if (!shape_.HasExperts(layer))
      return stream + attention + Rows(tokens_, shape_.ffn) * per_width;
    const double mlps = Rows(received_, shape_.expert_ffn) + Rows(tokens_, shape_.shared_ffn);
    // For each row there are three indices and a weight.
    const double router = tokens_ * shape_.experts * router_tensors_ * 4 + sent_ * (3 * 8 + 4);
    return stream + attention + mlps * per_width + router + Rows(received_ + sent_, shape_.hidden) +
           (shape_.shared_gate ? hidden_ : 0);
  }

  double Transient(bool recomputes_activation) const {
    return std::max({LossTransient(), AttentionTransient(), MlpTransient(recomputes_activation)}) +
           ProductScratch() + 2 * hidden_ + RotaryTable();
  }

 private:
  double Rows(double rows, int64_t width) const { return rows * Real(width) * element_; }

  double LossTransient() const {
    const double rows = std::min(tokens_, Real(layout::LossChunkRows(shape_.vocabulary)));
    return (rows + threads_) * Real(shape_.vocabulary) * 4;
  }

  double AttentionTransient() const {
    const double busy = std::min(threads_, samples_ * Real(shape_.key_value_heads));
    const double per_thread =
        sequence_ * Real(7 * shape_.head_size + 2 * layout::kQueriesPerBlock) * 4;
    return query_ + 2 * key_ + busy * per_thread;
  }

  double Received(const v1::Plan& plan, double imbalance) const {
    // Each token of the group visits an expert once at most.
    const double slots = shape_.experts / expert_ranks_ + SpareSlotsOf(plan);
    const double most = tokens_ * expert_ranks_ * std::min<double>(shape_.top_k, slots);
    const double factor = PatchOrEmpty(plan, v1::Patch::kRouter).router().capacity_factor();
    const double room =
        factor > 0 ? std::ceil(sent_ / shape_.experts * factor) * expert_ranks_ * slots : most;
    return std::min({sent_ * imbalance, most, room});
  }

  // The activation's gradient replaces its output, unless that was never kept.
  double MlpTransient(bool recomputes_activation) const {
    const double busiest_expert = std::min(received_, tokens_ * expert_ranks_);
    const double widest =
        std::max(Rows(busiest_expert, shape_.expert_ffn), Rows(tokens_, dense_width_));
    return std::max(Rows(received_ + sent_, shape_.hidden),
                    widest * (inputs_per_output_ + (recomputes_activation ? 1 : 0))) +
           (shape_.shared_ffn > 0 ? 2 * hidden_ : 0);
  }

  // Each thread may hold a tile of the output and of both operands.
  double ProductScratch() const {
    const double longest = std::max({received_, tokens_, Real(shape_.hidden),
                                     2 * Real(std::max(dense_width_, shape_.expert_ffn))});
    const double tile = std::min(Real(layout::kProductTile), longest);
    return element_ == 4 ? 0 : threads_ * tile * (tile + 2 * layout::kProductDepth) * 4;
  }

  double RotaryTable() const { return shape_.rotary ? sequence_ * Real(shape_.head_size) * 4 : 0; }

  layout::ModelShape shape_;
  double threads_, sequence_, samples_, tokens_, element_, expert_ranks_;
  double hidden_, query_, key_;
  double inputs_per_output_, router_tensors_;
  double sent_, received_;  // Rows to any expert, and rows through this rank's experts.
  int64_t dense_width_;
};

}  // namespace

StepMemory EstimateStep(const v1::Plan& plan, const v1::Facts& facts, double imbalance) {
  const Sizes sizes(plan, facts, imbalance);
  const std::set<int> recomputes_activation = LayersRecomputingActivation(plan);
  const auto held_by = [&](layout::Range layers) {
    double bytes = 0;
    for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
      bytes += sizes.HeldByLayer(layer, recomputes_activation.contains(layer));
    }
    return bytes;
  };

  // The recomputed groups come first, so those after a group are freed by the time it reruns.
  double kept = 0;
  double most = 0;
  int64_t first_plain_layer = 0;
  for (const layout::Range group : RecomputedGroups(plan)) {
    // With its output, and the gradient that it waits to pass on.
    most = std::max(most, kept + held_by(group) + 3 * sizes.hidden());
    kept += sizes.hidden() + Real(group.size()) * sizes.choices();
    first_plain_layer = group.end;
  }
  const double final_norm = 2 * sizes.hidden();
  most = std::max(most, kept + held_by({first_plain_layer, plan.args().num_layers()}) + final_norm);
  return {most, sizes.Transient(!recomputes_activation.empty())};
}

}  // namespace ballast::features
