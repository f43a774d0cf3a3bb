#pragma once

#include <gtest/gtest.h>

#include "hwy/targets.h"

namespace ballast {

// Runs `body` once for each Highway target that was built and that this CPU can run.
template <typename Body>
void ForEachVectorTarget(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace ballast
