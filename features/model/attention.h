#pragma once

#include "ballast/v1/plan.pb.h"
#include "features/job/job.h"

// The part of the "model" feature that is about attention heads and position embeddings.
namespace ballast::features {

// It also fills in the flags that derive from others, such as `kv-channels`.
void CheckAttention(Job& job);

// Writes a valid job's attention into its layer spec.
void DescribeAttention(const v1::Args& args, v1::LayerSpecPatch& spec);

}  // namespace ballast::features
