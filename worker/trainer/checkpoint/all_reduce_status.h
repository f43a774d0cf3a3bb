#pragma once

#include "absl/status/status.h"
#include "worker/trainer/distributed/tree_group.h"

namespace ballast::checkpoint {

// A collective that returns the same status on every rank: OK if all pass OK, and otherwise that of
// the lowest rank that failed. Any other error wins over DataLoss, because a loader answers that
// one by trying an older checkpoint. With `name_rank` the message says which rank failed.
absl::Status AllReduceStatus(const distributed::TreeGroup& group, const absl::Status& local,
                             bool name_rank = false);

}  // namespace ballast::checkpoint
