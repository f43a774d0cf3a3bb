#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "ballast/v1/event.pb.h"
#include "worker/trainer/engine/step_result.h"

// The log lines of Megatron-LM and of MindSpeed, Huawei's extension of it, for tools that parse
// them.
namespace ballast::trainer {

// Makes Megatron's "iteration" line, which averages the steps of one log interval.
class IntervalLog {
 public:
  IntervalLog(int64_t train_iters, bool with_throughput)
      : train_iters_(train_iters), with_throughput_(with_throughput) {}

  void Add(const v1::StepEvent& step, std::span<const StepMetric> losses);

  // The line for the steps that were added since the last call. There must be at least one.
  std::string TakeLine(absl::Time now, int64_t consumed_samples);

 private:
  struct Totals {
    int steps = 0;
    int skipped = 0;
    double seconds = 0;
    double tflop_per_rank = 0;
    std::vector<StepMetric> losses;  // They are summed over the steps that were not skipped.
  };

  int64_t train_iters_;
  bool with_throughput_;
  v1::StepEvent last_;
  Totals totals_;
};

// exp(loss), capped at exp(20) as in Megatron.
double Perplexity(double loss);

std::string EvaluationLine(const v1::EvalEvent& evaluation);

// Where a layer lies in the pipeline.
struct LayerPlace {
  int rank = 0;  // The first rank of its pipeline stage.
  int stage = 0;
  int chunk = 0;  // The index of its model chunk on that stage.
  int layer = 0;  // Its index within that chunk.
};

// MindSpeed's "[expert load statistics]" line. `when` is empty, or a phrase such as "after expert
// placement".
std::string ExpertLoadLine(std::string_view when, int64_t iteration, const LayerPlace& place,
                           std::span<const double> rank_loads);

}  // namespace ballast::trainer
