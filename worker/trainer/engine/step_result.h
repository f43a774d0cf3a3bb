#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "plan/config/loss_terms.h"
#include "worker/trainer/distributed/communicator.h"
#include "worker/trainer/kernels/args/exact_sum.h"
#include "worker/trainer/model/layers/forward_context.h"

namespace ballast::trainer {

// A number that each rank measures in a step, and that is reported once for the whole job.
struct StepMetric {
  enum class Reduction { kSum, kMax };

  std::string_view name;   // The field of the `v1::StepEvent` message that reports it.
  std::string_view label;  // Its tag in TensorBoard, or empty to leave it out there.
  Reduction over_ranks = Reduction::kSum;
  double value = 0;
};

// The token counts of one MoE layer in one step. It covers the whole job and is equal on all ranks,
// apart from `received_tokens` and `local_seconds`.
struct LayerLoad {
  int layer = 0;
  std::vector<double> expert_tokens;  // The tokens that were routed to each expert, by its id.
  std::vector<int64_t> rank_tokens;   // The tokens that each expert-parallel rank processed.
  int64_t dropped = 0;                // The assignments that exceeded an expert's capacity.
  double busiest_seconds = 0;         // The longest that an expert-parallel rank's experts took.
  int64_t replicas = 0;               // The expert replicas in the first expert-parallel group.
  int64_t received_tokens = 0;        // The tokens that this rank's experts processed.
  double local_seconds = 0;           // The time that this rank's experts took.
};

// One rank's memory, as the tensor allocator and the operating system measure it.
struct MemoryUse {
  int64_t state_bytes = 0;       // Weights, gradients and optimizer state.
  int64_t activation_bytes = 0;  // The most that was ever saved for backward passes.
  int64_t peak_resident_bytes = 0;
  int64_t peak_gpu_bytes = 0;
};

// How long one rank's forward and backward passes took in a step.
struct PassTimes {
  double seconds = 0;
  double pipeline_wait_seconds = 0;  // The part that it spent waiting for another pipeline stage.
  double busy_seconds = 0;           // The part in which it waited for no other rank.
};

// What one rank has measured in a step. All ranks list the same losses and metrics.
struct LocalStep {
  kernels::ExactSum squared_gradients;
  std::vector<StepMetric> losses;
  std::vector<StepMetric> metrics;
  // The tokens that this rank's language-model loss covers, and how many of them are masked.
  int64_t tokens = 0;
  int64_t masked_tokens = 0;
  // It has every MoE layer of the model, with zeros for those of other pipeline stages.
  std::map<int, model::MoeLayerStats> moe_stats;
  MemoryUse memory;
  PassTimes times;
};

// One step of the whole job. It is equal on all ranks, except where it or `LayerLoad` says
// otherwise.
struct StepResult {
  std::vector<StepMetric> losses;  // One for each of `ModelConfig::loss_terms`.
  std::vector<StepMetric> metrics;
  double gradient_norm = 0;  // It is taken before clipping.
  bool skipped = false;      // The loss or the gradient was not finite, so no state has changed.
  std::vector<LayerLoad> layers;
  // On rank 0 these have an entry for each rank. On any other they have that rank's own.
  std::vector<MemoryUse> memory;
  std::vector<PassTimes> times;

  // A term's value without its coefficient, or 0 if the job does not have that term.
  double loss(const LossTerm& term) const;
  double lm_loss() const { return loss(kLmLoss); }
  // Throws if there is no such metric.
  double metric(std::string_view name) const;
};

// Turns a mean loss in which masked tokens count as 0 into the mean over the others.
double MeanOverUnmasked(double mean, int64_t tokens, int64_t masked_tokens);

// A collective over all ranks: one all-reduce of the counts, and a gather and a broadcast of the
// rest.
StepResult ReduceOverRanks(const LocalStep& local, const distributed::Communicator& communicator);

}  // namespace ballast::trainer
