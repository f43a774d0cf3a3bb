#pragma once

#include <vector>

#include "features/job/job.h"

namespace ballast::features {

// Sliding-window attention. Where the flags are faulty, no layer has a window.
struct Windows {
  int keys = 0;             // Those that a query sees, its own included.
  std::vector<int> layers;  // They count from 1, without no-op layers, and with prediction modules.
};

Windows WindowsOf(const v1::Args& args);

void CheckWindows(Job& job);

}  // namespace ballast::features
