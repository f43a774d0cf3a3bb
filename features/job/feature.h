#pragma once

#include <string>
#include <vector>

#include "features/job/job.h"

namespace ballast::features {

using Patches = std::vector<v1::Patch>;

// To add one: declare its flags and its patch in `proto/`, write its file here, and list it in
// `registry.cc`.
struct Feature {
  // Also the flag that switches it on. One of level 0 is always active, and may have no patches.
  std::string name;
  int level = 2;
  // Runs for every job, active or not. It may fill in flags that derive from others.
  void (*check)(Job& job) = nullptr;
  // Runs for a valid job in which the feature is active, and sets only each patch's settings.
  Patches (*patches)(const v1::Args& args) = nullptr;
};

Feature ModelFeature();
Feature TensorParallelFeature();
Feature PipelineFeature();
Feature DocumentsFeature();
Feature SkipTrainFeature();
Feature ReuseFp32ParamFeature();
Feature ResetBucketOrderFeature();
Feature RecomputeActivationFeature();
Feature ExpertPlacementFeature();
Feature ExpertReplicasFeature();
Feature LoadReportFeature();
Feature LoadTraceFeature();
Feature TensorBoardFeature();
Feature SaveFeature();
Feature LoadFeature();
Feature EarlyExitFeature();
Feature ProfileFeature();
Feature RecomputeLayersFeature();
Feature OptimizerSelectionFeature();
Feature QuantizedStatesFeature();
Feature FirstMomentFeature();
Feature SecondMomentFeature();
Feature Bf16GradientsFeature();

// They come first by `RecomputePriorities`. Activation recompute counts from the next.
int LayersRecomputedWhole(const v1::Args& args);

// All features, in the order in which they are checked and applied.
const std::vector<Feature>& Registry();

}  // namespace ballast::features
