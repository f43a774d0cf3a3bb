#pragma once

#include <set>
#include <string>
#include <vector>

#include "ballast/v1/job.pb.h"

namespace ballast::features {

// What --lora-target-modules means for one model.
struct LoraTargets {
  std::set<std::string> kinds;  // As in `layout::Lora::targets`. Only those that the model has.
  int expert_fc1_rank = 0;
  std::vector<std::string> unknown;  // The names that mean nothing.
  std::vector<std::string> absent;   // The names of layers that this model lacks.

  // The kinds as flag values. Two lists that mean the same give the same text.
  std::string Text() const;
};

LoraTargets LoraTargetsOf(const v1::Args& args);

// Megatron's and Hugging Face's names, for a hint.
std::vector<std::string> LoraTargetNames();

}  // namespace ballast::features
