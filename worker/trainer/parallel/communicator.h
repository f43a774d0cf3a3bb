#pragma once

#include <vector>

#include "common/task_queue.h"
#include "layout/rank_grid.h"
#include "layout/state_layout.h"
#include "worker/trainer/parallel/gloo_backend.h"
#include "worker/trainer/parallel/group.h"

namespace ballast::parallel {

// One rank's groups. The training thread uses `world` and `experts`. Only tasks on `background`
// use the replica groups, and only the writer of checkpoints its own, so no two threads interleave
// their calls on one group.
class Communicator {
 public:
  // Returns once all of this rank's groups have formed.
  Communicator(const layout::RankGrid& grid, const Meeting& meeting, bool saves = false);

  const layout::RankGrid& grid() const { return grid_; }
  const Group& world() const { return world_; }
  const Group& experts() const { return experts_; }
  // All ranks, if the job saves.
  const Group& checkpoints() const { return checkpoints_; }
  // The ranks that hold the same tensors of a buffer as this one.
  const Group& replicas(layout::Buffer buffer) const {
    return buffer == layout::Buffer::kDense ? data_ : expert_data_;
  }
  // By member of the first expert group: equal numbers mark ranks on one host.
  const std::vector<int>& expert_hosts() const { return expert_hosts_; }
  TaskQueue& background() { return background_; }

 private:
  layout::RankGrid grid_;
  Group world_;
  Group experts_;
  Group checkpoints_;
  Group data_;
  Group expert_data_;
  std::vector<int> expert_hosts_;
  TaskQueue background_;
};

}  // namespace ballast::parallel
