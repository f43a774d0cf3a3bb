#pragma once

#include <string>
#include <vector>

#include "formats/megatron/saved_args.h"

// The saved arguments that are in use and that Ballast lacks, each as "--name value". One that
// job.proto declares is never among them, so a new flag needs no change here.
namespace ballast::megatron {

// These change what the model computes, or how its tensors are stored.
std::vector<std::string> UnsupportedModelArgs(const SavedArgs& saved);

// These change only how it goes on training.
std::vector<std::string> UnsupportedTrainingArgs(const SavedArgs& saved);

}  // namespace ballast::megatron
