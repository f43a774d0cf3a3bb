#pragma once

#include "features/job/job.h"

// The part of the "model" feature that is about experts and their router.
namespace ballast::features {

void CheckExperts(Job& job);

// For a valid job with experts.
void DescribeExperts(const v1::Args& args, v1::LayerSpecPatch& spec, v1::RouterPatch& router);

}  // namespace ballast::features
