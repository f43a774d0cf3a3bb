#pragma once

#include "features/job/job.h"

// The part of the "model" feature that is about experts and their router.
namespace ballast::features {

// It also fills in `moe-ffn-hidden-size`.
void CheckExperts(Job& job);

// Writes the MoE layers of a valid job with experts into its patches.
void DescribeExperts(const v1::Args& args, v1::LayerSpecPatch& spec, v1::RouterPatch& router);

}  // namespace ballast::features
