#pragma once

#include "features/job/feature.h"

// The built-in features. Each file of this folder defines one, or a few that belong together.
namespace ballast::features {

Feature UpcyclingFeature();
Feature ModelFeature();
Feature BatchScheduleFeature();
Feature TensorParallelFeature();
Feature ContextParallelFeature();
Feature PipelineFeature();
Feature DocumentsFeature();
Feature StageFeature();
Feature LoraFeature();
Feature SkipTrainFeature();
Feature KernelsFeature();
Feature ReuseFp32ParamFeature();
Feature ResetBucketOrderFeature();
Feature ShardingFeature();
Feature ReleaseGradientsFeature();
Feature OffloadFeature();
Feature MuonFeature();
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

}  // namespace ballast::features
