#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include <c10/core/Device.h>

#include "layout/rank_grid.h"
#include "layout/tensors.h"
#include "worker/trainer/distributed/comm_stream.h"
#include "worker/trainer/distributed/pipeline_links.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/transport/rendezvous.h"
#include "worker/trainer/distributed/tree_group.h"

namespace ballast::distributed {

// What a job has, of the things that need groups of their own.
struct GroupNeeds {
  bool checkpoints = false;
  bool experts = true;
  bool tied_embedding = true;
};

// One rank's process groups, which Megatron keeps in `parallel_state`. No two threads use the same
// group: tasks on `comm_stream()` use `replica_group()`, the checkpoint writer uses
// `checkpoints()`, and the training thread uses the rest.
class Communicator {
 public:
  // Blocks until all of this rank's groups have formed, and makes the rendezvous's device the
  // calling thread's current one.
  Communicator(const layout::RankGrid& grid, const Rendezvous& rendezvous, GroupNeeds needs = {});

  const layout::RankGrid& grid() const { return grid_; }
  at::Device device() const { return device_; }
  const TreeGroup& world() const { return world_; }
  // All ranks of this pipeline stage.
  const TreeGroup& stage() const { return grid_.stages > 1 ? stage_ : world_; }
  // The tensor-parallel group.
  const ProcessGroup& tensor_parallel() const { return tensor_; }
  // The context-parallel group.
  const ProcessGroup& context_parallel() const { return context_; }
  // The expert-parallel group.
  const ProcessGroup& expert_parallel() const { return experts_; }
  // A second group of all ranks, for the checkpoint writer. It is formed only if the job saves.
  const TreeGroup& checkpoints() const { return checkpoints_; }
  // The ranks that hold the same tensors of that kind as this one, and reduce their gradients.
  const ProcessGroup& replica_group(layout::ReplicaGroup kind) const {
    return replica_groups_.at(kind);
  }
  // It is null if there is one pipeline stage.
  PipelineLinks* pipeline() const { return pipeline_.get(); }

  // An id for each rank of a stage's first expert-parallel group. Ranks on one node share an id.
  std::vector<int> ExpertHosts(int stage) const;
  CommStream& comm_stream() { return comm_stream_; }

 private:
  layout::RankGrid grid_;
  at::Device device_;
  TreeGroup world_;
  ProcessGroup experts_;
  TreeGroup checkpoints_;
  TreeGroup stage_;
  ProcessGroup tensor_;
  ProcessGroup context_;
  std::map<layout::ReplicaGroup, ProcessGroup> replica_groups_;
  std::unique_ptr<PipelineLinks> pipeline_;
  std::vector<uint64_t> hosts_;  // A hash of each rank's host name.
  CommStream comm_stream_;
};

}  // namespace ballast::distributed
