#include "features/step_memory.h"

#include <algorithm>
#include <set>

#include "common/plan_layout.h"
#include "layout/scratch.h"

namespace ballast::features {
namespace {

double Real(int64_t value) { return static_cast<double>(value); }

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
        width_(shape_.has_experts() ? shape_.expert_ffn : shape_.ffn),
        inputs_per_output_(layout::InputsPerOutput(shape_.activation)),
        sent_(shape_.has_experts() ? tokens_ * shape_.top_k : 0),
        // Each token of the group visits an expert once at most.
        received_(shape_.has_experts()
                      ? std::min(sent_ * imbalance,
                                 tokens_ * expert_ranks_ *
                                     std::min<double>(shape_.top_k, shape_.experts / expert_ranks_))
                      : tokens_) {}

  double hidden() const { return hidden_; }
  // All that a recomputed layer keeps beside its group's input.
  double choices() const { return sent_ * 8; }

  double HeldByLayer(bool recomputes_activation) const {
    // The inputs of the two norms, of QKV, and of the MLP or router.
    const double stream = 4 * hidden_;
    const double attention = 2 * query_ + 2 * key_ + (shape_.qk_norm ? query_ + key_ : 0);
    const double mlp =
        Rows(received_, width_) * (inputs_per_output_ + (recomputes_activation ? 0 : 1));
    if (!shape_.has_experts()) return stream + attention + mlp;
    // Scores and probabilities; and for each row three indices and a weight.
    const double router = tokens_ * shape_.experts * 2 * 4 + sent_ * (3 * 8 + 4);
    return stream + attention + mlp + router + Rows(received_ + sent_, shape_.hidden);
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

  // The activation's gradient replaces its output, unless that was never kept.
  double MlpTransient(bool recomputes_activation) const {
    const double busiest_expert = std::min(received_, tokens_ * expert_ranks_);
    const double exchanges = shape_.has_experts() ? Rows(received_ + sent_, shape_.hidden) : 0;
    return std::max(exchanges, Rows(busiest_expert, width_) *
                                   (inputs_per_output_ + (recomputes_activation ? 1 : 0)));
  }

  // Each thread may hold a tile of the output and of both operands.
  double ProductScratch() const {
    const double tile = std::min(Real(layout::kProductTile),
                                 std::max({received_, Real(shape_.hidden), Real(2 * width_)}));
    return element_ == 4 ? 0 : threads_ * tile * (tile + 2 * layout::kProductDepth) * 4;
  }

  double RotaryTable() const { return shape_.rotary ? sequence_ * Real(shape_.head_size) * 4 : 0; }

  layout::ModelShape shape_;
  double threads_, sequence_, samples_, tokens_, element_, expert_ranks_;
  double hidden_, query_, key_;
  int64_t width_;
  double inputs_per_output_;
  double sent_, received_;  // Rows to any expert, and rows through this rank's MLPs.
};

}  // namespace

StepMemory EstimateStep(const v1::Plan& plan, const v1::Facts& facts, double imbalance) {
  const Sizes sizes(plan, facts, imbalance);
  const std::set<int> recomputes_activation = LayersRecomputingActivation(plan);
  const auto held_by = [&](layout::Range layers) {
    double bytes = 0;
    for (auto layer = static_cast<int>(layers.begin); layer < layers.end; ++layer) {
      bytes += sizes.HeldByLayer(recomputes_activation.contains(layer));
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
