#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "ballast/v1/event.pb.h"
#include "ballast/v1/job.pb.h"

// The lines that Megatron-LM and MindSpeed print, for the tools and habits built on them.
namespace ballast::trainer {

// Averages steps over a log interval.
class IntervalLog {
 public:
  explicit IntervalLog(const v1::Args& args) : args_(args) {}

  void Add(const v1::StepEvent& step);

  // The line for the steps added since the last one, of which there is at least one.
  std::string TakeLine(absl::Time now, int64_t consumed_samples);

 private:
  struct Totals {
    int steps = 0;
    int skipped = 0;
    double seconds = 0;
    double lm_loss = 0;
    double aux_loss = 0;
    double z_loss = 0;
  };

  const v1::Args& args_;
  v1::StepEvent last_;
  Totals totals_;
};

std::string_view AuxLossName(const v1::Args& args);

// Capped, as Megatron's is.
double Perplexity(double loss);

std::string EvaluationLine(const v1::EvalEvent& evaluation);

struct LayerPlace {
  int rank = 0;  // The first of its pipeline stage.
  int stage = 0;
  int chunk = 0;  // Among the stage's.
  int layer = 0;  // Among the chunk's.
};

// `stage` is empty, or such as "after expert placement".
std::string ExpertLoadLine(std::string_view stage, int64_t iteration, const LayerPlace& place,
                           std::span<const double> rank_loads);

}  // namespace ballast::trainer
