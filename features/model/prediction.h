#pragma once

#include "features/job/job.h"

namespace ballast::features {

// Multi-token prediction. It leaves a loaded model's modules out of a job that cannot train them.
void CheckPrediction(Job& job);

}  // namespace ballast::features
