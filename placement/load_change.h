#pragma once

#include "placement/placement.h"

namespace ballast::placement {

enum class LoadChange {
  kNoise,   // What two samples of tokens from one router would show.
  kDrift,   // Any other small change, or none.
  kAbrupt,  // Beyond any noise, experts' shares changed by more than 6%, as a root mean square.
};

// Only whole numbers, 20 or more per expert on average, are taken for sampled counts.
LoadChange ClassifyChange(Loads before, Loads after);

}  // namespace ballast::placement
