#pragma once

#include <vector>

#include "features/job/feature.h"

namespace ballast::features {

// All features, in the order in which they are checked and applied.
const std::vector<Feature>& Registry();

}  // namespace ballast::features
