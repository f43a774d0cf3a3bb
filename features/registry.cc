#include "features/feature.h"

namespace ballast::features {

const std::vector<Feature>& Registry() {
  static const auto* const features = new std::vector<Feature>{
      ModelFeature(),
      ReuseFp32ParamFeature(),
      ResetBucketOrderFeature(),
      RecomputeActivationFeature(),
      ExpertPlacementFeature(),
      LoadReportFeature(),
  };
  return *features;
}

}  // namespace ballast::features
