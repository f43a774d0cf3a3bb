#include "features/registry.h"

#include "features/builtin/builtin.h"

namespace ballast::features {

const std::vector<Feature>& Registry() {
  static const auto* const features = new std::vector<Feature>{
      ModelFeature(),
      TensorParallelFeature(),
      PipelineFeature(),
      DocumentsFeature(),
      StageFeature(),
      LoraFeature(),
      SkipTrainFeature(),
      ReuseFp32ParamFeature(),
      ResetBucketOrderFeature(),
      RecomputeLayersFeature(),
      RecomputeActivationFeature(),
      ExpertPlacementFeature(),
      ExpertReplicasFeature(),
      LoadReportFeature(),
      OptimizerSelectionFeature(),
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
