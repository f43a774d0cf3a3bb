#pragma once

#include <map>
#include <optional>
#include <vector>

#include "layout/rank_grid.h"
#include "layout/state_layout.h"
#include "worker/trainer/distributed/pipeline_channel.h"
#include "worker/trainer/distributed/process_group.h"
#include "worker/trainer/distributed/transport/rendezvous.h"

namespace ballast::distributed {

// One rank's groups. Only tasks on `background` use the replica groups, only the writer of
// checkpoints its own, and only the training thread the rest, so no two threads interleave their
// calls on one group.
class Communicator {
 public:
  // Returns once all of this rank's groups have formed. The calling thread then computes on the
  // meeting's device.
  Communicator(const layout::RankGrid& grid, const Rendezvous& rendezvous, bool saves = false);

  const layout::RankGrid& grid() const { return grid_; }
  at::Device device() const { return device_; }
  const ProcessGroup& world() const { return world_; }
  const ProcessGroup& stage() const { return grid_.stages > 1 ? stage_ : world_; }
  const ProcessGroup& tensor() const { return tensor_; }
  const ProcessGroup& experts() const { return experts_; }
  // All ranks, if the job saves.
  const ProcessGroup& checkpoints() const { return checkpoints_; }
  // The ranks that hold the same tensors of a buffer as this one.
  const ProcessGroup& replicas(layout::ReplicaGroup replica_group) const {
    return replicas_.at(replica_group);
  }
  // Towards the later stages and back. The last stage leads on to the first. Only with several.
  PipelineChannel& activations() { return *activations_; }
  PipelineChannel& gradients() { return *gradients_; }
  // How long the training thread has waited in those two.
  double pipeline_wait_seconds() const {
    return activations_ ? activations_->waited_seconds() + gradients_->waited_seconds() : 0;
  }

  // By member of a stage's first expert group: equal numbers mark ranks on one host.
  std::vector<int> ExpertHosts(int stage) const;
  CommStream& comm_stream() { return comm_stream_; }

 private:
  layout::RankGrid grid_;
  at::Device device_;
  ProcessGroup world_;
  ProcessGroup experts_;
  ProcessGroup checkpoints_;
  ProcessGroup stage_;
  ProcessGroup tensor_;
  std::map<layout::ReplicaGroup, ProcessGroup> replicas_;
  std::optional<PipelineChannel> activations_;
  std::optional<PipelineChannel> gradients_;
  std::vector<uint64_t> hosts_;  // By rank: a hash of its host.
  CommStream comm_stream_;
};

}  // namespace ballast::distributed
