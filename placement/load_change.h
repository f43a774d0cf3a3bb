#pragma once

#include "placement/placement.h"

namespace ballast::placement {

enum class LoadChange {
  kNoise,   // The change is within the sampling noise of an unchanged router.
  kDrift,   // The change is small but not noise, or there is none.
  kAbrupt,  // Net of noise, the experts' shares changed by over 6% (RMS).
};

// Classifies the change between two loads of one layer with a chi-square test. Loads can count as
// noise only if they look like sampled counts: whole numbers that average 20 or more per expert.
LoadChange ClassifyChange(Loads before, Loads after);

}  // namespace ballast::placement
