#pragma once

#include "absl/status/status.h"
#include "worker/trainer/distributed/process_group.h"

namespace ballast::checkpoint {

// The same status on every member: the lowest failed rank's, or OK. Any other fault comes before
// damage, since a reader may pass over damage.
absl::Status Agree(const distributed::ProcessGroup& group, const absl::Status& own,
                   bool name_rank = false);

}  // namespace ballast::checkpoint
