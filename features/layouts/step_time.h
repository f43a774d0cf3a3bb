#pragma once

#include "ballast/v1/layouts.pb.h"
#include "ballast/v1/plan.pb.h"
#include "features/layouts/weights.h"
#include "plan/config/job.h"

namespace ballast::features::layouts {

// Seconds, by what they are spent on. `v1::StepParts` describes the fields.
struct StepTime {
  double compute = 0;
  double recompute = 0;
  double tensor_parallel = 0;
  double context_parallel = 0;
  double expert_parallel = 0;
  double pipeline_parallel = 0;
  double data_parallel = 0;
  double bubble = 0;
  double optimizer = 0;

  double total() const;
  void Add(const StepTime& other, double times = 1);
  v1::StepParts ToProto() const;
};

// Estimates a training step's time from its operations, the bytes that it moves through memory and
// over each link, and the pipeline's bubble. `rates` must be complete. docs/planning.md has the
// formulas.
StepTime EstimateStepTime(const JobConfig& job, const ModelWeights& weights, const v1::Facts& facts,
                          const v1::RateSettings& rates, bool on_gpu);

}  // namespace ballast::features::layouts
