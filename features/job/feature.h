#pragma once

#include <string>
#include <vector>

#include "features/job/job.h"

namespace ballast::features {

using Patches = std::vector<v1::Patch>;

// One capability of a job: the rules of its flags, and the patches that it adds to the plan. To add
// one, declare its flags and its patch in `proto/`, write its file in `features/builtin/`, and list
// it in `builtin.h` and `registry.cc`.
struct Feature {
  // Above level 0, the name is also the flag that switches the feature on.
  std::string name;
  // The lowest `optimization-level` that allows the feature. One of level 0 is always active, and
  // returns no patches where its flags ask for nothing.
  int level = 2;
  // It runs for every job, whether or not the feature is active. It may fill in flags that derive
  // from others.
  void (*check)(Job& job) = [](Job&) {};
  // It runs for a valid job in which the feature is active, and sets only each patch's settings.
  Patches (*patches)(const v1::Args& args) = nullptr;
};

}  // namespace ballast::features
