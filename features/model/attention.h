#pragma once

#include "ballast/v1/plan.pb.h"
#include "features/job/job.h"

// The part of "model" that is about heads and positions.
namespace ballast::features {

void CheckAttention(Job& job);

void DescribeAttention(const v1::Args& args, v1::LayerSpecPatch& spec);

}  // namespace ballast::features
