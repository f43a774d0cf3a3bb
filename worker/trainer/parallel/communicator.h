#pragma once

#include <map>
#include <optional>
#include <vector>

#include "layout/rank_grid.h"
#include "layout/state_layout.h"
#include "worker/trainer/parallel/group.h"
#include "worker/trainer/parallel/meeting.h"
#include "worker/trainer/parallel/pipe.h"

namespace ballast::parallel {

// One rank's groups. Only tasks on `background` use the replica groups, only the writer of
// checkpoints its own, and only the training thread the rest, so no two threads interleave their
// calls on one group.
class Communicator {
 public:
  // Returns once all of this rank's groups have formed. The calling thread then computes on the
  // meeting's device.
  Communicator(const layout::RankGrid& grid, const Meeting& meeting, bool saves = false);

  const layout::RankGrid& grid() const { return grid_; }
  at::Device device() const { return device_; }
  const Group& world() const { return world_; }
  const Group& stage() const { return grid_.stages > 1 ? stage_ : world_; }
  const Group& tensor() const { return tensor_; }
  const Group& experts() const { return experts_; }
  // All ranks, if the job saves.
  const Group& checkpoints() const { return checkpoints_; }
  // The ranks that hold the same tensors of a buffer as this one.
  const Group& replicas(layout::Buffer buffer) const { return replicas_.at(buffer); }
  // Towards the later stages and back. The last stage leads on to the first. Only with several.
  Pipe& activations() { return *activations_; }
  Pipe& gradients() { return *gradients_; }
  // How long the training thread has waited in those two.
  double piped_seconds() const {
    return activations_ ? activations_->waited_seconds() + gradients_->waited_seconds() : 0;
  }

  // By member of a stage's first expert group: equal numbers mark ranks on one host.
  std::vector<int> ExpertHosts(int stage) const;
  SideWork& background() { return background_; }

 private:
  layout::RankGrid grid_;
  at::Device device_;
  Group world_;
  Group experts_;
  Group checkpoints_;
  Group stage_;
  Group tensor_;
  std::map<layout::Buffer, Group> replicas_;
  std::optional<Pipe> activations_;
  std::optional<Pipe> gradients_;
  std::vector<uint64_t> hosts_;  // By rank: a hash of its host.
  SideWork background_;
};

}  // namespace ballast::parallel
