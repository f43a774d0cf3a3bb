#include "features/registry.h"

#include "features/builtin/builtin.h"

namespace ballast::features {

const std::vector<Feature>& Registry() {
  static const auto* const features = new std::vector<Feature>{
      UpcyclingFeature(),  // It derives a flag of the model.
      ModelFeature(),
      BatchScheduleFeature(),
      TensorParallelFeature(),
      ContextParallelFeature(),
      PipelineFeature(),
      DocumentsFeature(),
      StageFeature(),
      LoraFeature(),
      SkipTrainFeature(),
      ReuseFp32ParamFeature(),
      ResetBucketOrderFeature(),
      ShardingFeature(),
      ReleaseGradientsFeature(),
      OffloadFeature(),
      RecomputeLayersFeature(),
      RecomputeActivationFeature(),
      ExpertPlacementFeature(),
      ExpertReplicasFeature(),
      LoadReportFeature(),
      OptimizerSelectionFeature(),
      MuonFeature(),
      QuantizedStatesFeature(),
      FirstMomentFeature(),
      SecondMomentFeature(),
      Bf16GradientsFeature(),
      LoadTraceFeature(),
      TensorBoardFeature(),
      SaveFeature(),
      LoadFeature(),
      EarlyExitFeature(),
      ProfileFeature(),
      KernelsFeature(),
  };
  return *features;
}

}  // namespace ballast::features
